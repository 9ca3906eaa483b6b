"""SLSA v1 provenance: how a file was built."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shelf import __version__
from shelf.signing.statements import descriptors, digests_in
from shelf.wheels.record import BuildRecord

KIND = "https://slsa.dev/provenance/v1"


@dataclass(frozen=True)
class Making:
    record: BuildRecord
    plan: str  # its id
    materials: Mapping[str, str]  # the sha256 of each patch and script
    project_commit: str | None
    project_has_changes: bool


def predicate(making: Making, by: str, facts: Mapping[str, Any], companions: Mapping[str, str]) -> dict[str, Any]:
    record = making.record
    asked = {name: getattr(record, name) for name in ("recipe", "toolchain", "arch", "python", "options")}
    return {
        "buildDefinition": {
            "buildType": "urn:shelf:recipe:v1",
            "externalParameters": asked,
            "internalParameters": {"inputs": record.inputs, "file": facts},
            "resolvedDependencies": _dependencies(making),
        },
        "runDetails": {
            "builder": {"id": "urn:shelf:builder", "version": {"shelf": __version__}},
            "metadata": {"invocationId": f"{making.plan} by {by}", "finishedOn": record.built_at},
            "byproducts": descriptors(companions),
        },
    }


def claims_in(provenance: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The facts and the companions that it was made with."""
    facts = provenance["buildDefinition"]["internalParameters"]["file"]
    return facts, digests_in(provenance["runDetails"]["byproducts"])


def _dependencies(making: Making) -> list[dict[str, Any]]:
    record, source = making.record, making.record.source
    algorithm = "gitCommit" if source.kind == "git" else "sha256"
    found: list[dict[str, Any]] = [{"name": "source", "uri": source.location, "digest": {algorithm: source.digest}}]
    if record.image_id:
        found.append({"name": "image", "uri": record.image, "digest": {"sha256": record.image_id}})
    if making.project_commit:
        notes = {"uncommittedChanges": making.project_has_changes}
        found.append({"name": "project", "digest": {"gitCommit": making.project_commit}, "annotations": notes})
    found += descriptors(making.materials)
    for name, pin in record.build_requirements.items():
        version = pin.partition("==")[2]
        found.append({"name": name, "uri": f"pkg:pypi/{name}@{version}" if version else pin.partition("@")[2].strip()})
    return found
