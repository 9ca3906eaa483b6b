"""What a channel records about its files and releases. These classes are the store's format."""

from collections.abc import Iterable
from functools import cached_property
from operator import attrgetter
from typing import Any, ClassVar, Literal

from msgspec import field, to_builtins

from shelf_index.state.base import Record
from shelf_index.state.evidence import Evidence, Kind, Status, deciding
from shelf_index.wheel_names import split_wheel_name

SHORT_DIGEST = 10

EvidenceKind = Kind
Tested = Status | Literal["uploaded", "none"]


class DebugFile(Record, frozen=True):
    """The debug information that was split from one binary. It lies beside its wheel, and is kept as long."""

    build_id: str
    sha256: str
    size: int
    binary: str = ""  # its path in the wheel

    @property
    def suffix(self) -> str:
        """What follows the wheel's own path."""
        return f".{self.build_id}.debug"


class Entry(Record, frozen=True):
    """One file. A channel holds wheels and built assets; a release can also hold dependencies and other assets."""

    filename: str
    sha256: str
    size: int
    published_at: str
    kind: Literal["wheel", "dependency", "asset"] = "wheel"
    project: str = ""  # normalised as in PEP 503
    version: str = ""
    requires_python: str | None = None
    metadata_sha256: str | None = None
    targets: tuple[str, ...] = ()
    key: str | None = None
    recipe: str | None = None
    torch: str | None = None
    gpu_runtime: str | None = None
    commit: str | None = None
    has_gpu_test: bool = False
    has_suite: bool = False
    evidence: tuple[Evidence, ...] = ()  # oldest first
    serial: int = 0  # when it was last made current, in milliseconds. It rises even if the clock does not
    yanked: str | None = None  # the reason, which may be empty
    yank_serial: int = 0  # when it was last yanked or restored
    collecting: bool = False
    replaced: bool = False  # by a later build for the same Python, whose tags serve fewer Pythons
    only_for: tuple[str, ...] = ()  # the Pythons that lack this dependency, unless all do
    unused: tuple[str, ...] | None = None  # patterns of binaries that the image never loads
    jit: bool = False  # it may cover its arch only through JIT
    by: str = ""  # the user or the token that published it
    debug: tuple[DebugFile, ...] = ()

    @property
    def short_digest(self) -> str:
        return self.sha256[:SHORT_DIGEST]

    @property
    def slot(self) -> str:
        """Its key in a `Project`. An asset's filename need not change from one build to the next."""
        return f"{self.key}/{self.filename}" if self.kind == "asset" else self.filename

    @property
    def python_tag(self) -> str:
        return "" if self.kind == "asset" else split_wheel_name(self.filename).python

    @property
    def abi_tag(self) -> str:
        return "" if self.kind == "asset" else split_wheel_name(self.filename).abi

    @property
    def build_tag(self) -> str:
        return "" if self.kind == "asset" else split_wheel_name(self.filename).build

    @property
    def uploaded(self) -> bool:
        """A wheel that shelf did not build."""
        return self.kind == "wheel" and self.recipe is None

    @property
    def usable(self) -> bool:
        return self.yanked is None and not self.collecting

    @property
    def gpu_test(self) -> Tested:
        return self.gpu_test_in(None)

    def gpu_test_in(self, image: str | None) -> Tested:
        """The result that counts in an image, else why there is none."""
        result = deciding(self.evidence, "gpu", image)
        if result and result.status != "not run":
            return result.status
        if self.uploaded:
            return "uploaded"
        return "not run" if self.has_gpu_test else "none"

    def suite_in(self, image: str | None) -> Tested:
        result = deciding(self.evidence, "suite", image)
        if result:
            return result.status
        return "not run" if self.has_suite else "none"

    def tests_in(self, image: str | None) -> dict[str, Tested]:
        return {"GPU test": self.gpu_test_in(image), "suite": self.suite_in(image)}

    def path(self, channel: str) -> str:
        return f"{channel}/blobs/{self.sha256}/{self.filename}"

    def describe(self, channel: str, image: str | None = None) -> dict[str, Any]:
        """The entry in manifests and in JSON output, which keep their bytes: later keys appear only when set."""
        described = {name: getattr(self, name) for name in _DESCRIBED}
        described["gpu_test"] = self.gpu_test_in(image)
        described["path"] = self.path(channel)
        described["evidence"] = [result.describe() for result in self.evidence]
        if self.unused is not None:
            described["unused"] = self.unused
        if self.jit:
            described["jit"] = True
        if self.has_suite:
            described["suite"] = self.suite_in(image)
        if self.by:
            described["by"] = self.by
        if self.debug:
            described["debug"] = [spelled_out(file) | {"path": self.path(channel) + file.suffix} for file in self.debug]
        return described


_DESCRIBED = (
    *("filename", "kind", "project", "version", "python_tag", "abi_tag", "sha256", "size", "published_at", "targets"),
    *("uploaded", "recipe", "key", "commit", "torch", "gpu_runtime", "gpu_test", "yanked"),
)


class Project(Record, frozen=True, dict=True, gc=True):
    wheels: dict[str, Entry] = field(default_factory=dict)
    retired: dict[str, str] = field(
        default_factory=dict
    )  # the digest of each collected filename, to which it stays bound
    generation: int = 0  # when its page last changed

    @cached_property
    def latest(self) -> list[Entry]:
        """The newest usable wheel of each tag, with and without torch. A change shares this with the next state."""
        first: dict[tuple[object, ...], Entry] = {}
        for wheel in newest_first(self.wheels.values()):
            if wheel.usable and not wheel.replaced:
                name = split_wheel_name(wheel.filename)
                first.setdefault((name.python, name.abi, not wheel.torch), wheel)
        return list(first.values())


def newest_first(wheels: Iterable[Entry]) -> list[Entry]:
    return sorted(wheels, key=attrgetter("serial"), reverse=True)


class Action(Record, frozen=True):
    by: str
    at: str
    reason: str = ""


class Check(Record, frozen=True):
    """How a release's set fared, for one Python, in the image that it is meant for."""

    image: str
    arch: str
    python: str
    status: Status
    findings: tuple[dict[str, Any], ...] = ()
    loads: tuple[dict[str, Any], ...] = ()


class Release(Record, frozen=True):
    tag: str
    created: Action  # its reason is the release note
    base_url: str  # for the files that need absolute addresses
    files: tuple[Entry, ...]  # where two wheels of a project fit a Python, the earlier one serves it
    runtime_env: dict[str, str] = field(default_factory=dict)
    resolved_for: tuple[str, ...] | None = None  # the requirements behind its dependencies; None if never resolved
    allow_untested: str | None = None
    origin: dict[str, Any] = field(default_factory=dict)
    format: int = 1  # that of the store when it was created. Its files for machines are rendered as they were then
    image: str | None = None  # that it is meant for: NAME@ID, or the name alone if it was not at hand
    check: tuple[Check, ...] | None = None  # None if it was not checked
    unchecked: str | None = None  # why it was released without the whole check
    # The reasons that were given, by project:
    allow_failed: dict[str, str] = field(default_factory=dict)  # for a failed test
    allow_lacking: dict[str, str] = field(
        default_factory=dict
    )  # for an imported wheel that lacks what its recipe expects
    sound: dict[str, str] = field(default_factory=dict)  # for a wheel that was new in a withdrawn release
    # These and `base_url` can change, so they come from its summary.
    withdrawn: Action | None = None
    retired: Action | None = None
    generation: int = 0
    signed_by: tuple[str, ...] = ()

    FATE: ClassVar = {"withdrawn": None, "retired": None, "generation": 0, "signed_by": ()}  # as its own file has them

    @property
    def wheels(self) -> list[Entry]:
        return [entry for entry in self.files if entry.kind == "wheel"]

    @property
    def installable(self) -> list[Entry]:
        return [entry for entry in self.files if entry.kind != "asset"]

    @property
    def content(self) -> frozenset[tuple[str, str]]:
        """What makes two releases the same. Dependencies follow from it."""
        return frozenset((entry.filename, entry.sha256) for entry in self.files if entry.kind != "dependency")

    @property
    def has_failure(self) -> bool:
        """Whether a test had failed when it was made."""
        return any("failed" in wheel.tests_in(self.image).values() for wheel in self.wheels)

    @property
    def torch(self) -> str | None:
        # The longest is the one with a local label, if some wheels pin it without.
        return max((entry.torch for entry in self.wheels if entry.torch), key=len, default=None)

    @property
    def gpu_runtime(self) -> str | None:
        return next((entry.gpu_runtime for entry in self.wheels if entry.gpu_runtime), None)


class Terms(Record, frozen=True):
    """What the gate found and what was waived: with these, a list can judge a release without reading its file."""

    image: str | None = None
    pythons: str | None = None  # for which it was checked; None if it was not
    unloaded: bool = False  # the check could not load all of it
    waivers: tuple[tuple[str, str], ...] = ()  # each flag with its reason, after PROJECT= if it is for one project
    failed: tuple[str, ...] = ()  # "DIGEST KIND" for each test that had failed by then


def terms_of(release: Release) -> Terms:
    waivers = []
    for flag, reasons in (
        ("--allow-failed", release.allow_failed),
        ("--allow-lacking", release.allow_lacking),
        ("--sound", release.sound),
    ):
        waivers += [(flag, f"{project}={reason}") for project, reason in reasons.items()]
    for flag, given in (("--unchecked", release.unchecked), ("--allow-untested", release.allow_untested)):
        if given:
            waivers.append((flag, given))
    failed = []
    for wheel in release.wheels:
        if wheel.jit:
            waivers.append(("--jit", wheel.filename))
        for kind, status in (("gpu", wheel.gpu_test_in(release.image)), ("suite", wheel.suite_in(release.image))):
            if status == "failed":
                failed.append(f"{wheel.short_digest} {kind}")
    pythons = None if release.check is None else ", ".join(check.python for check in release.check)
    unloaded = any(check.status != "passed" for check in release.check or ())
    return Terms(release.image, pythons, unloaded, tuple(waivers), tuple(failed))


class Summary(Record, frozen=True):
    """What the state keeps of a release. The rest is in the release's own file."""

    at: str
    base_url: str
    held: str  # the short digest of each file, with spaces between. As one string it is quick to read and to search
    wheels: int = 0
    torch: str | None = None
    withdrawn: Action | None = None
    restored_at: str = ""  # when a withdrawal was last taken back
    retired: Action | None = None
    generation: int = 0
    has_failure: bool = False  # no alias then moves to it by itself
    terms: Terms | None = None  # None in the state of an older shelf
    signed_by: tuple[str, ...] = ()  # keys' ids. It is only a claim: the release's statement is the proof
    doubt: str = ""  # why a reader that trusts keys does not believe it. It is never stored

    @property
    def status(self) -> str:
        if self.retired:
            return "retired"
        return "withdrawn" if self.withdrawn else ""


def summary_of(release: Release) -> Summary:
    held = " ".join(entry.short_digest for entry in release.files)
    facts = release.created.at, release.base_url, held, len(release.wheels), release.torch
    return Summary(
        *facts,
        withdrawn=release.withdrawn,
        retired=release.retired,
        generation=release.generation,
        has_failure=release.has_failure,
        terms=terms_of(release),
        signed_by=release.signed_by,
    )


class Move(Record, frozen=True):
    tag: str
    action: Action
    warnings: tuple[str, ...] = ()  # what was held against the release, and accepted


class Alias(Record, frozen=True):
    history: tuple[Move, ...]  # oldest first
    follows: bool = False
    dropped: tuple[str, ...] = ()  # projects that it once served, whose pages must stay empty
    generation: int = 0

    @property
    def tag(self) -> str:
        return self.history[-1].tag


class Claim(Record, frozen=True):
    """A collector may delete these blobs until then, so nobody may rely on them."""

    digests: tuple[str, ...]
    until: float


def spelled_out(record: Record) -> dict[str, Any]:
    """As plain data, with the defaults that state.json leaves out."""
    return {name: to_builtins(getattr(record, name)) for name in record.__struct_fields__}


def same_torch(one: str | None, other: str | None) -> bool:
    """No torch fits any, and a pin without a local label fits each build of its version, as in PEP 440."""
    if one is None or other is None:
        return True
    return one == other or one == other.partition("+")[0] or other == one.partition("+")[0]
