"""A release as files for machines: requirements.txt, pylock.toml (PEP 751) and manifest.json."""

import json
from collections.abc import Sequence
from typing import Any

import tomli_w

from shelf_index.names import parse_tag
from shelf_index.pages.simple import blob_path
from shelf_index.state import formats
from shelf_index.state.channel_state import ChannelState
from shelf_index.state.pythons import dotted, exact_python, exact_pythons, marker
from shelf_index.state.records import Entry, Release, spelled_out

MANIFEST_FORMAT = 1
# With these, pip and uv replace a copy of the same version, and fetch nothing else: torch stays.
EXACT_INSTALL = ("--no-index", "--no-deps", "--require-hashes", "--force-reinstall")


def lock_files(state: ChannelState, name: str, release: Release, base_url: str | None = None) -> dict[str, bytes]:
    """The files of a release or an alias, by filename. `base_url` replaces the address that the release recorded."""
    alias = state.aliases.get(name)
    base = base_url or release.base_url
    # Only names go into comments: a note could end the line and start an option.
    heading = _alias_heading(state, name) if alias else f"# {release.tag}\n"
    served_as = {"alias": {"name": name, "generation": alias.generation}} if alias else {}
    requirements, pylock = _requirements(release, base), _pylock(release, base)
    files = {
        "requirements.txt": (heading + requirements).encode(),
        "pylock.toml": (heading + pylock).encode(),
        "manifest.json": (json.dumps(manifest(release) | served_as, indent=2) + "\n").encode(),
    }
    if alias and release.withdrawn:
        files |= stopping_lock_files(state, name, "withdrawn")
    return files


def requirements_file(release: Release, base_url: str) -> bytes:
    """The tag's own, as `lock_files` gives it."""
    return f"# {release.tag}\n{_requirements(release, base_url)}".encode()


def stopping_lock_files(state: ChannelState, alias: str, why: str) -> dict[str, bytes]:
    """No installer reads past a line that is neither a requirement nor TOML."""
    tag = state.aliases[alias].tag
    text = f"{_alias_heading(state, alias)}STOP {alias} is at the {why} release {tag}\n"
    return dict.fromkeys(("requirements.txt", "pylock.toml"), text.encode())


def file_url(base_url: str, channel: str, entry: Entry) -> str:
    return f"{base_url}/{blob_path(channel, entry)}"


def requirement(wheel: Entry, wheels: Sequence[Entry], target: str) -> str:
    """A PEP 508 line for one wheel of a set; `target` is `==version` or ` @ URL`."""
    condition = marker(wheel, wheels)
    return f"{wheel.project}{target} ; {condition}" if condition else f"{wheel.project}{target}"


def manifest(release: Release) -> dict[str, Any]:
    channel = parse_tag(release.tag).channel
    described = {
        "format": MANIFEST_FORMAT,
        "tag": release.tag,
        "channel": channel,
        "created": spelled_out(release.created),
        "torch": release.torch,
        "gpu_runtime": release.gpu_runtime,
        "runtime_env": release.runtime_env,
        "allow_untested": release.allow_untested,
        "resolved_for": release.resolved_for,
        "origin": release.origin,
        "files": [_manifest_entry(release, entry) for entry in release.files],
    }
    if release.image is not None:
        described["image"] = release.image
    if release.check is not None:
        described["check"] = [spelled_out(check) for check in release.check]
    for name in ("unchecked", "allow_failed", "allow_lacking", "sound"):
        if waiver := getattr(release, name):
            described[name] = waiver
    return described


def _alias_heading(state: ChannelState, name: str) -> str:
    alias = state.aliases[name]
    return f"# {name} at generation {alias.generation}: {alias.tag}\n"


def _manifest_entry(release: Release, entry: Entry) -> dict[str, Any]:
    described = entry.describe(parse_tag(release.tag).channel, release.image)
    return described | {"gpu_test": formats.gpu_test_as_released(release, entry)}


def _requirements(release: Release, base_url: str) -> str:
    channel, wheels = parse_tag(release.tag).channel, release.installable
    lines = [f"# pip install {' '.join(EXACT_INSTALL)} -r THIS_FILE"]
    for wheel in wheels:
        line = requirement(wheel, wheels, f" @ {file_url(base_url, channel, wheel)}")
        lines.append(f"{line} --hash=sha256:{wheel.sha256}")
    if pythons := _only_pythons(release):
        # Markers would only skip the lines above. This one applies on any other Python, where its wheel is refused.
        wheel = next(wheel for wheel in reversed(wheels) if exact_python(wheel) in pythons)
        elsewhere = " and ".join(f'python_version != "{dotted(python)}"' for python in pythons)
        lines.append(f"# The release is only for Python {', '.join(map(dotted, pythons))}")
        lines.append(
            f"{wheel.project} @ {file_url(base_url, channel, wheel)} ; {elsewhere} --hash=sha256:{wheel.sha256}"
        )
    return "\n".join(lines) + "\n"


def _only_pythons(release: Release) -> list[str]:
    """Empty unless markers choose among its wheels, and leave some project without one on other Pythons."""
    wheels = release.installable
    generic = {wheel.project for wheel in wheels if not exact_python(wheel)}
    is_skipped = any(wheel.project not in generic and marker(wheel, wheels) for wheel in wheels)
    return exact_pythons(wheels) if formats.locks_name_pythons(release) and is_skipped else []


def _pylock(release: Release, base_url: str) -> str:
    channel, wheels = parse_tag(release.tag).channel, release.installable
    packages = []
    for wheel in wheels:
        url = file_url(base_url, channel, wheel)
        file = {"name": wheel.filename, "url": url, "size": wheel.size, "hashes": {"sha256": wheel.sha256}}
        package = {"name": wheel.project, "version": wheel.version, "marker": marker(wheel, wheels), "wheels": [file]}
        packages.append({key: value for key, value in package.items() if value})
    lock: dict[str, Any] = {"lock-version": "1.0", "created-by": "shelf"}
    if pythons := _only_pythons(release):
        minors = [int(dotted(python).partition(".")[2]) for python in pythons]
        gaps = [f"!=3.{minor}.*" for minor in range(minors[0], minors[-1]) if minor not in minors]
        lock["requires-python"] = ",".join([f">=3.{minors[0]}", *gaps, f"<3.{minors[-1] + 1}"])
    return tomli_w.dumps(lock | {"packages": packages})
