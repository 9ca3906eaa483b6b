import json
import subprocess
import zipfile
from pathlib import Path

import jsonschema
import pytest
from referencing import Registry, Resource

from tests.helpers.stores import CHANNEL, TORCH, UNCHECKED, built_wheel
from tests.helpers.wheels import make_wheel
from tests.rig.downloads import pypi_file

TAG = f"{CHANNEL}-v1.0"
DEBIAN = "pkg:deb/debian/libgomp1@12.2.0-14"
TRACED = {
    "components": [
        {"name": "flash_attn", "version": "1", "purl": "pkg:pypi/x@1"},
        {"name": "libgomp1", "version": "12.2.0-14", "purl": DEBIAN},
    ]
}


@pytest.fixture
def sbom(shelf, folder):
    version = "2.8.3+lab.gfx950.20260101000000"
    files = {
        "flash_attn/__init__.py": "",
        "flash_attn.libs/libgomp-a34b3233.so.1.0.0": "stands in for a library",
        f"flash_attn-{version}.dist-info/sboms/auditwheel.cdx.json": json.dumps(TRACED),
    }
    facts = {"torch": TORCH, "gpu_runtime": "rocm 7.2.4", "upstream_version": "2.8.3", "patches": ("a b.patch",)}
    built = built_wheel("flash_attn", version, requires=["einops"], files=files, **facts)
    shelf("publish", built, make_wheel("dist", "einops", "0.8.1"), "-c", CHANNEL)
    Path("a tool.tar.gz").write_bytes(b"tool")
    shelf("release", "create", TAG, UNCHECKED, "--no-deps", "--asset", "a tool.tar.gz")
    return shelf("release", "sbom", TAG).json


def test_each_component_has_upstreams_purl_and_the_graph_is_closed(shelf, sbom):
    by_purl = {component["purl"]: component for component in sbom["components"]}
    assert set(by_purl) == {
        *("pkg:pypi/flash-attn@2.8.3", "pkg:pypi/einops@0.8.1", "pkg:pypi/torch@2.11.0", "pkg:generic/rocm@7.2.4"),
        *("pkg:generic/libgomp@1.0.0", DEBIAN, "pkg:generic/a%20tool.tar.gz"),
    }
    purls = {component["bom-ref"]: component["purl"] for component in sbom["components"]}
    needs = {entry["ref"]: {purls[ref] for ref in entry["dependsOn"]} for entry in sbom["dependencies"]}
    wheel = by_purl["pkg:pypi/flash-attn@2.8.3"]
    assert needs[wheel["bom-ref"]] == set(by_purl) - {wheel["purl"], "pkg:generic/a%20tool.tar.gz"}
    assert shelf("release", "sbom", TAG).json == sbom


def test_the_official_schema_and_syft_accept_it(sbom, syft):
    with zipfile.ZipFile(pypi_file("cyclonedx-python-lib")) as library:  # CycloneDX's own, with its schemas
        schemas = {
            Path(name).name: json.loads(library.read(name))
            for name in library.namelist()
            if name.endswith(".schema.json")
        }
    registry = Registry().with_resources((name, Resource.from_contents(schema)) for name, schema in schemas.items())
    validator = jsonschema.Draft7Validator(schemas["bom-1.6.SNAPSHOT.schema.json"] | {"$id": ""}, registry=registry)
    validator.validate(sbom)
    assert not validator.is_valid(sbom | {"components": [{"name": "no type"}]})

    Path("set.cdx.json").write_text(json.dumps(sbom))
    env = {"SYFT_CHECK_FOR_APP_UPDATE": "false", "HOME": str(Path.cwd())}
    read = json.loads(subprocess.check_output([syft, "convert", "set.cdx.json", "-o", "syft-json"], env=env))
    found = {(package["name"], package["version"], package["type"]) for package in read["artifacts"]}
    assert {("flash-attn", "2.8.3", "python"), ("einops", "0.8.1", "python"), ("libgomp1", "12.2.0-14", "deb")} <= found
