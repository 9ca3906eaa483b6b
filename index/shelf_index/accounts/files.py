"""What a file is: how it was made, what it holds, and how it stands in its channel."""

import logging
import re
import zipfile
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, TypeVar

from shelf_index import blobs
from shelf_index.accounts.inputs import Facts, Groups, checked_record, recorded_facts, without_wholes
from shelf_index.errors import StoreError
from shelf_index.json_input import parse_json
from shelf_index.kernels import KernelTable
from shelf_index.state.channel_state import ChannelState, moved_on_from
from shelf_index.state.pythons import dotted, exact_python
from shelf_index.state.records import Entry, newest_first
from shelf_index.stores import Store

logger = logging.getLogger(__name__)

T = TypeVar("T")

KERNELS = "kernels"
OUTCOMES = ("name", KERNELS, "bytes")  # the groups that say what came out of a build, not what went in

_BINARY = re.compile(r"(.+?)(?:\.(?:cpython-[^./]+|abi3))?\.(?:so(?:\.[0-9.]+)?|hsaco|co|cubin)")


class FileAccount:
    """Reads each thing once, when it is first asked for. What cannot be read is None, with a warning."""

    def __init__(self, store: Store, channel: str, entry: Entry, upload: blobs.Upload | None = None) -> None:
        """With the `upload` that has just been stored, nothing needs to be read back."""
        self.entry = entry
        self.is_whole = True  # whether all that was asked for could be read
        self._store, self._channel, self._upload = store, channel, upload

    @cached_property
    def record(self) -> dict[str, Any] | None:
        if self._upload and self._upload.record and self.entry.recipe:
            return self._upload.build_record
        return self._read("build record", lambda: read_record(self._store, self._channel, self.entry))

    @cached_property
    def kernels(self) -> KernelTable | None:
        if self._upload and self._upload.kernels is not None and self.entry.targets:
            return self._upload.kernels
        return self._read("kernels", lambda: blobs.read_kernels(self._store, self._channel, self.entry))

    @cached_property
    def ops(self) -> list[str] | None:
        """A wheel's binaries, without the suffixes that differ by Python."""
        members = self._read("binaries", self._members) if self.entry.kind == "wheel" else []
        if members is None:
            return None
        return sorted({match[1] for name in members if (match := _BINARY.fullmatch(name))})

    @property
    def groups(self) -> Groups:
        """All that two files are compared by."""
        figures = {} if self.kernels is None else {KERNELS: _figures(self.kernels)}
        return self._named | self._made | figures | self._bytes

    @property
    def origin(self) -> Facts:
        """How it was made, and by whom."""
        facts = self._named["name"] | self._bytes["bytes"] | self._circumstances
        for group in self._made.values():
            facts |= group
        return {name: facts[name] for name in without_wholes(facts)}

    @property
    def contents(self) -> Facts:
        figures = _figures(self.kernels) if self.kernels else {}
        return _set({"binaries": ", ".join(self.ops or ())}) | figures

    @property
    def _named(self) -> Groups:
        return {"name": _set({"version": self.entry.version, "python": self.entry.python_tag})}

    @property
    def _made(self) -> Groups:
        stack = _set({"torch": self.entry.torch, "gpu_runtime": self.entry.gpu_runtime})
        return (recorded_facts(self.record) if self.record else {}) | {"stack": stack}

    @property
    def _bytes(self) -> Groups:
        entry = self.entry
        return {"bytes": _set({"targets": ", ".join(entry.targets)}) | {"size": entry.size, "sha256": entry.sha256}}

    @property
    def _circumstances(self) -> Facts:
        entry, record = self.entry, self.record or {}
        facts: Facts = {
            "built by" if entry.recipe else "uploaded by": entry.by or "not recorded",
            "built": " on ".join(filter(None, [record.get("built_at"), record.get("host")])),
            "published": entry.published_at,
            "unused binaries": ", ".join(entry.unused or ()),
            "JIT": "meant: the driver may have to compile its kernels" if entry.jit else None,
            "build record": "cannot be read" if entry.recipe and not record else None,
        }
        return _set(facts)

    def _members(self) -> list[str]:
        if self._upload:
            with zipfile.ZipFile(self._upload.path) as local:
                return local.namelist()
        with blobs.open_zip(self._store, self._channel, self.entry) as wheel:
            return wheel.namelist()

    def _read(self, what: str, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except StoreError as error:
            logger.warning("the %s of %s cannot be read: %s", what, self.entry.filename, error.message)
            self.is_whole = False
            return None


def read_record(store: Store, channel: str, entry: Entry) -> dict[str, Any] | None:
    """None for a file that shelf did not build."""
    if entry.recipe is None:
        return None
    suffix = blobs.record_suffix(entry)
    try:
        return checked_record(parse_json(blobs.read_sidecar(store, channel, entry, suffix)))
    except ValueError as error:
        raise blobs.damaged(store, entry.path(channel) + suffix) from error


def _set(facts: Mapping[str, str | int | None]) -> Facts:
    return {name: value for name, value in facts.items() if value}


def _figures(table: KernelTable) -> Facts:
    kernels = table.kernels
    if not kernels:
        return {}
    return {
        "kernels": f"{len(kernels):,}",
        "kernels.empty": f"{sum(kernel.body != 'code' for kernel in kernels):,}",
        "kernels.spilling": f"{sum(kernel.is_spilling for kernel in kernels):,}",
        "kernels.code": sum(kernel.size for kernel in kernels),
        "kernels.most_registers": str(max(kernel.registers for kernel in kernels)),
        "kernels.most_scratch": max(kernel.scratch for kernel in kernels),
        "kernels.most_shared": max(kernel.shared for kernel in kernels),
    }


def pythons_of(wheel: Entry) -> str:
    """As in 3.12, 3.13t, 3.10+ or any. Empty for an asset."""
    if wheel.kind == "asset":
        return ""
    if exact := exact_python(wheel):
        return dotted(exact) + ("t" if exact.endswith("t") else "")
    oldest = dotted(wheel.python_tag)
    return "any" if oldest == "3.0" else f"{oldest}+"


def wheel_standings(state: ChannelState, projects: Iterable[str]) -> list[tuple[Entry, str]]:
    """Each wheel that the channel has of these projects, newest first, with a word for how it stands."""
    setters, found = state.torch_setters(), []
    for project in projects:
        current = {wheel.filename for wheel in state.current_of(project)}
        for wheel in newest_first(state.projects[project].wheels.values()):
            if not wheel.usable:
                standing = "collecting" if wheel.yanked is None else "yanked"
            elif moved_on_from(wheel, setters):
                standing = "old torch"
            else:
                standing = "current" if wheel.filename in current else "earlier"
            found.append((wheel, standing))
    return found


def asset_standings(state: ChannelState) -> list[tuple[Entry, str]]:
    current = state.current_assets()
    return [(asset, "current" if asset in current else "earlier") for asset in newest_first(state.built_assets())]
