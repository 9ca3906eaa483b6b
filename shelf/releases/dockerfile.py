"""The Dockerfile lines that install a release. They name its tag, never an alias: Docker caches a RUN by its text."""

import glob
import json
import re
import shlex
from collections.abc import Iterator, Sequence
from urllib.parse import unquote, urlsplit

from shelf.evidence.metadata import serving
from shelf.evidence.results import was_never_tried
from shelf.gpu import VENDORS
from shelf.toolchains.base import SCRIPTS
from shelf_index.errors import Refused
from shelf_index.names import parse_tag
from shelf_index.pages.locks import EXACT_INSTALL, file_url, requirement
from shelf_index.state.pythons import dotted, exact_pythons
from shelf_index.state.records import Entry, Release

_PIP = f"python3 -m pip install --no-cache-dir {' '.join(EXACT_INSTALL)}"
ASSETS = "/opt/shelf/assets"
_WORK = "/tmp/shelf-check"
_LOAD_MINUTES = 30
_FOLDER_MOUNT = "--mount=type=bind,from=shelf,target=/shelf"
_SECRET_MOUNT = "--mount=type=secret,id=netrc,required=true"
_NETRC = "export NETRC=/run/secrets/netrc &&"


def dockerfile(release: Release, base_url: str, *, secret: bool = False) -> str:
    """`secret` mounts a netrc file for the downloads, so that no token lands in a layer."""
    lines = [f"# {release.tag}", *(_env_line(name, value) for name, value in release.runtime_env.items())]
    start: list[str] = []
    if base_url.startswith("file:"):  # a build cannot see this machine's files, so the store is mounted
        folder = unquote(urlsplit(base_url).path)
        lines.append(
            f"# Build with: --build-context shelf={shlex.quote(folder) if folder.isprintable() else 'THE_STORE'}"
        )
        base_url, start = "file:///shelf", [_FOLDER_MOUNT]
    elif secret:
        lines.append("# Build with: --secret id=netrc,src=$HOME/.netrc")
        start = [_SECRET_MOUNT, _NETRC]

    if release.installable:
        note_unmet = f"mkdir -p {_WORK} && (PIP_QUIET=0 python3 -m pip check > {_WORK}/before.txt || true) &&"
        lines.append(_run(*start, note_unmet, _PIP, *_what_to_install(release, base_url)))
    if assets := [entry for entry in release.files if entry.kind == "asset"]:
        lines.append(_run(*start, *_fetch_assets(release, assets, base_url)))
    if release.installable:
        lines += ["# The same check as in `shelf ship`. It needs no GPU.", _run(*_check(release))]
    return "\n".join(lines) + "\n"


def fits_env_line(name: str, value: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)) and value.isprintable()


def _env_line(name: str, value: str) -> str:
    if not fits_env_line(name, value):
        raise Refused(f"The run-time variable {name!r} cannot be written in a Dockerfile")
    escaped = re.sub(r'([\\"$])', r"\\\1", value)
    return f'ENV {name}="{escaped}"'


def _what_to_install(release: Release, base_url: str) -> list[str]:
    if not base_url.startswith("file:"):
        return [f"-r {shlex.quote(f'{base_url}/{release.tag}/requirements.txt')}"]
    channel, wheels = parse_tag(release.tag).channel, release.installable
    targets = {wheel: f" @ {file_url(base_url, channel, wheel)}#sha256={wheel.sha256}" for wheel in wheels}
    return [shlex.quote(requirement(wheel, wheels, target)) for wheel, target in targets.items()]


def _fetch_assets(release: Release, assets: Sequence[Entry], base_url: str) -> Iterator[str]:
    script, channel = "/tmp/shelf-fetch.py", parse_tag(release.tag).channel
    yield from _write(_script("fetch_asset"), script)
    for asset in assets:
        arguments = [file_url(base_url, channel, asset), asset.sha256, f"{ASSETS}/{asset.filename}"]
        yield f"python3 {script} {shlex.join(arguments)} &&"
    yield f"rm {script}"


def _check(release: Release) -> Iterator[str]:
    spec = {
        "pythons": [dotted(python) for python in exact_pythons(release.wheels)],
        "torch": release.torch,
        "projects": sorted({entry.project for entry in release.installable}),
        "pip": ["-m", "pip"],
        "requirements_are_met": _requirements_are_met(release),
        "driver": [library for vendor in VENDORS for library in vendor.driver_libraries],
        "gpu_tests": [],
        "minutes": _LOAD_MINUTES,
    }
    wheels = ",\n".join(json.dumps(_describe(release, wheel)) for wheel in release.wheels)
    text = f'{{"wheels": [\n{wheels}],\n{json.dumps(spec).removeprefix("{")}'
    yield from _write(text.splitlines(), f"{_WORK}/set.json")
    yield from _write(_script("check"), f"{_WORK}/check.py")
    yield f"python3 -B {_WORK}/check.py {_WORK}/set.json && rm -r {_WORK}"


def _describe(release: Release, wheel: Entry) -> dict[str, object]:
    """Where its toolchain can load no wheel, Docker may be unable to as well, and a load that fails only warns."""
    loads = [load for check in release.check or () for load in check.loads if load["sha256"] == wheel.sha256]
    results = [(load["load"], load["detail"]) for load in loads]
    results = results or [(result.status, result.detail) for result in wheel.evidence if result.kind == "load"]
    lenient = bool(results) and all(was_never_tried(*result) for result in results)
    skipped = sorted({glob.escape(path) for load in loads for path in load["skipped"]})
    described: dict[str, object] = {
        "name": wheel.project,
        "version": wheel.version,
        "unused": skipped or wheel.unused or (),
        "lenient": lenient,
    }
    rivals = [other for other in release.wheels if other.project == wheel.project]
    pythons = exact_pythons(release.wheels)
    served = [python for python in pythons if wheel in serving(rivals, python)]
    if served != pythons:
        return described | {"pythons": [dotted(python) for python in served]}
    return described


def _requirements_are_met(release: Release) -> bool:
    findings = [finding for check in release.check or () for finding in check.findings]
    return release.check is not None and not any(finding["code"] in ("requirement", "breaks") for finding in findings)


def _script(name: str) -> list[str]:
    return [line for line in (SCRIPTS.path / f"{name}.py").read_text().splitlines() if line]


def _write(lines: Sequence[str], path: str) -> list[str]:
    return ["printf '%s\\n'", *map(shlex.quote, lines), f"> {path} &&"]


def _run(*parts: str) -> str:
    return "RUN " + " \\\n    ".join(parts)
