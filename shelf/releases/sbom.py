"""One CycloneDX document for a release: its wheels, their grafted libraries, and what they take from the image."""

import base64
import re
import uuid
import zipfile
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from packaging.utils import canonicalize_name
from packaging.version import Version

from shelf import __version__
from shelf.releases.resolution import requirements_in
from shelf.signing.files import believed_record, believed_zip
from shelf.wheels.payload import plain_name, recorded_hashes
from shelf.wheels.record import BuildRecord
from shelf.wheels.sbom import pedigree
from shelf_index import blobs
from shelf_index.channel import Channel, Entry
from shelf_index.json_input import parse_json
from shelf_index.state.pythons import overlap
from shelf_index.state.records import Release

Component = dict[str, Any]

_GRAFTED = re.compile(r"[^/]+\.libs/(?P<name>[^/]+?)(-[0-9a-f]{8})?\.so(\.(?P<version>[\d.]+))?")
_AUDITWHEELS = ".dist-info/sboms/auditwheel.cdx.json"
_MAX_SBOM_BYTES = 16 << 20


def release_sbom(channel: Channel, release: Release) -> dict[str, Any]:
    """The same release always gives the same document."""
    of_the_image = _from_image(release)
    components: dict[str, Component] = {}
    needs: dict[str, list[str]] = {release.tag: [entry.filename for entry in release.files]}
    for entry in release.files:
        found = believed_record(channel, entry)
        components[entry.filename] = _file(entry, BuildRecord.model_validate(found) if found else None)
        if entry.kind == "asset":
            continue
        carried = _carried(channel, entry)
        components |= {component["bom-ref"]: component for component in carried}
        needs[entry.filename] = [component["bom-ref"] for component in carried]
        needs[entry.filename] += _required(channel, release, entry, of_the_image)
    components |= of_the_image
    content = " ".join([release.tag, *(entry.sha256 for entry in release.files)])
    properties = [{"name": "shelf:image", "value": release.image}] if release.image else []
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_OID, content).urn,
        "version": 1,
        "metadata": {
            "timestamp": release.created.at,
            "tools": {"components": [{"type": "application", "name": "shelf", "version": __version__}]},
            "component": {"type": "application", "bom-ref": release.tag, "name": release.tag, "properties": properties},
        },
        "components": list(components.values()),
        "dependencies": [{"ref": ref, "dependsOn": list(dict.fromkeys(refs))} for ref, refs in needs.items()],
    }


def _file(entry: Entry, record: BuildRecord | None) -> Component:
    facts = {"filename": entry.filename, "kind": entry.kind, "version": entry.version}
    if entry.kind == "asset":
        component = _component("file", "generic", entry.filename, entry.commit or "")
    else:  # scanners match no local label, and that is where the stamp goes
        component = _component("library", "pypi", entry.project, Version(entry.version).public)
    component |= {"bom-ref": entry.filename, "hashes": [{"alg": "SHA-256", "content": entry.sha256}]}
    component["properties"] = [{"name": f"shelf:{name}", "value": value} for name, value in facts.items() if value]
    if record:
        component["pedigree"] = pedigree(component["name"], record)
    return component


def _carried(channel: Channel, wheel: Entry) -> list[Component]:
    """Each grafted library, and the packages of a Linux distribution that auditwheel traced them to."""
    with believed_zip(channel, wheel) as archive:
        try:
            return [*_grafted(archive, wheel), *_their_packages(archive)]
        except (ValueError, KeyError, TypeError) as error:
            raise blobs.damaged(channel.store, wheel.path(channel.name)) from error


def _grafted(archive: zipfile.ZipFile, wheel: Entry) -> Iterator[Component]:
    for member, recorded in recorded_hashes(archive).items():
        if library := _GRAFTED.fullmatch(member):
            digest = base64.urlsafe_b64decode(recorded.removeprefix("sha256=") + "=").hex()
            component = _component("library", "generic", library["name"], library["version"] or "")
            yield component | {
                "bom-ref": f"{wheel.filename}/{member}",
                "hashes": [{"alg": "SHA-256", "content": digest}],
            }


def _their_packages(archive: zipfile.ZipFile) -> Iterator[Component]:
    for member in archive.infolist():
        if plain_name(member.filename) == _AUDITWHEELS and member.file_size <= _MAX_SBOM_BYTES:
            for package in parse_json(archive.read(member))["components"]:
                if not package["purl"].startswith("pkg:pypi/"):
                    known = {name: str(package[name]) for name in ("name", "version", "purl")}
                    yield {"type": "library", "bom-ref": known["purl"], **known}


def _required(channel: Channel, release: Release, wheel: Entry, of_the_image: dict[str, Component]) -> list[str]:
    names = {canonicalize_name(requirement.name) for requirement in requirements_in(wheel, channel.metadata(wheel))}
    refs = [other.filename for other in release.installable if other.project in names and overlap(wheel, other)]
    if wheel.torch or "torch" in names:
        refs += [ref for ref in of_the_image if ref == "image:torch"]
    if wheel.gpu_runtime:
        refs += [ref for ref in of_the_image if ref != "image:torch"]
    return refs


def _from_image(release: Release) -> dict[str, Component]:
    components = []
    if release.torch:
        components.append(_component("framework", "pypi", "torch", release.torch.partition("+")[0]))
    if release.gpu_runtime:
        runtime, _, version = release.gpu_runtime.partition(" ")
        components.append(_component("framework", "generic", runtime, version))
    found = {}
    for component in components:
        ref = f"image:{component['name']}"
        found[ref] = component | {"bom-ref": ref, "description": "Linked, not bundled: the image provides it"}
    return found


def _component(kind: str, ecosystem: str, name: str, version: str) -> Component:
    purl = f"pkg:{ecosystem}/{quote(name, safe='')}"
    if not version:
        return {"type": kind, "name": name, "purl": purl}
    return {"type": kind, "name": name, "version": version, "purl": f"{purl}@{quote(version, safe='')}"}
