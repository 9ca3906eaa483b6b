"""A CycloneDX bill of materials for a built wheel, stored where PEP 770 says."""

import json
from collections.abc import Mapping
from urllib.parse import quote

from shelf.wheels.dist_info import WheelName
from shelf.wheels.record import BuildRecord, SourceRecord

SBOM_FILE = "sboms/shelf.cdx.json"


def render_sbom(name: WheelName, record: BuildRecord, grafted: Mapping[str, bytes]) -> bytes:
    """`grafted` maps the path of each grafted library to its SHA-256."""
    purl = f"pkg:pypi/{name.project}@{quote(str(name.version))}"
    components = [_grafted(path, digest) for path, digest in sorted(grafted.items())]
    if record.torch:
        components.append(_from_image("torch", record.torch))
    if record.gpu_runtime:
        runtime, _, version = record.gpu_runtime.partition(" ")
        components.append(_from_image(runtime, version))
    components += [_build_requirement(name, pin) for name, pin in record.build_requirements.items()]
    facts = {"recipe": record.recipe, "key": record.key, "toolchain": record.toolchain, "arch": record.arch}
    wheel = {
        "type": "library",
        "bom-ref": purl,
        "purl": purl,
        "name": name.project,
        "version": str(name.version),
        "pedigree": pedigree(name.project, record),
        "properties": [{"name": f"shelf:{fact}", "value": value} for fact, value in facts.items()],
    }
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "timestamp": record.built_at,
            "tools": {"components": [{"type": "application", "name": "shelf", "version": record.shelf_version}]},
            "component": wheel,
        },
        "components": components,
        "dependencies": [
            {"ref": purl, "dependsOn": [component["bom-ref"] for component in components if "scope" not in component]}
        ],
    }
    return json.dumps(document, indent=2).encode() + b"\n"


def pedigree(project: str, record: BuildRecord) -> dict[str, object]:
    return {
        "ancestors": [_upstream(project, record.upstream_version, record.source)],
        "patches": [{"type": "unofficial", "diff": {"url": quote(patch)}} for patch in record.patches],
    }


def _upstream(project: str, version: str, source: SourceRecord) -> dict[str, object]:
    reference = {
        "type": "vcs" if source.kind == "git" else "source-distribution",
        "url": quote(source.location, safe=":/@%+=?&"),
        "comment": f"{'commit' if source.kind == 'git' else 'sha256'} {source.digest}",
    }
    return {"type": "library", "name": project, "version": version, "externalReferences": [reference]}


def _grafted(path: str, sha256: bytes) -> dict[str, object]:
    hashes = [{"alg": "SHA-256", "content": sha256.hex()}]
    return {"type": "library", "bom-ref": path, "name": path.rpartition("/")[2], "hashes": hashes}


def _build_requirement(name: str, pin: str) -> dict[str, object]:
    component: dict[str, object] = {"type": "library", "bom-ref": f"build:{name}", "name": name, "scope": "excluded"}
    if version := pin.partition("==")[2]:
        component |= {"version": version, "purl": f"pkg:pypi/{name}@{quote(version)}"}
    return component | {"description": f"Installed for the build only: {pin}"}


def _from_image(name: str, version: str) -> dict[str, object]:
    note = "Linked, not bundled: the image provides it"
    return {"type": "framework", "bom-ref": f"image:{name}", "name": name, "version": version, "description": note}
