"""The build record: what went into a wheel. It is stored in the wheel's .dist-info."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

RECORD_FILE = "shelf-build.json"
SMOKE_FILE = "shelf-smoke.py"
TESTS_FILE = "shelf-tests.tar.gz"


class _Stored(BaseModel):
    # Unknown keys pass, so that a wheel from a later shelf can still be read.
    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)


class SourceRecord(_Stored):
    kind: str  # git, sdist, url or path
    location: str  # never holds a credential
    digest: str  # the commit for git, else a SHA-256 of the content
    rev: str | None = None
    tags: dict[str, str] = {}  # for git: those in the commit's history, each with its object


class Expectations(_Stored):
    """Glob patterns over the wheel's member names."""

    files: tuple[str, ...] = ()
    device_code: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()  # binaries that the image never loads
    kernels: tuple[str, ...] = ()  # globs of demangled names
    jit: bool = False  # it may cover its arch only through JIT
    native: bool = False  # it may hold code for the builder's own CPU


class Usage(_Stored):
    seconds: float = 0
    peak_memory: int = 0
    jobs: int = 0
    cache_hits: int = 0
    cache_misses: int = 0


class BuildRecord(_Stored):
    format: int = 1
    shelf_version: str
    recipe: str
    key: str
    inputs: dict[str, str]  # all that the key is a hash of, by a name that people can read
    # For an input that is a digest of several things, each of them by name. None in a record from before that was kept.
    input_parts: dict[str, dict[str, str]] | None = None
    toolchain: str
    arch: str
    python: str  # cp312
    varies: tuple[str, ...] = ("arch", "python")
    built_at: str  # ISO 8601, UTC
    source: SourceRecord
    upstream_version: str = ""  # before stamping
    patches: tuple[str, ...] = ()
    patch_outcomes: dict[str, str] = {}  # what became of each patch of the recipe, also of those that are not in it
    options: tuple[str, ...] = ()
    env: dict[str, str] = {}
    runtime_env: dict[str, str] = {}
    expect: Expectations = Field(default_factory=Expectations)
    torch: str | None = None  # the installed metadata's version, if the recipe needs torch
    torch_cxx11_abi: bool | None = None
    gpu_runtime: str | None = None  # "rocm 7.2.26015" or "cuda 13.0.88", if the recipe needs one
    image_libraries: tuple[str, ...] = ()  # sonames left to the image beyond those known by name
    split_debug: bool = False  # its binaries' debug information was moved to files of its own
    smoke: str | None = None  # a digest of the checks that the wheel carries
    suite: dict[str, Any] | None = None  # the recipe's [test] table, for a machine that lacks the recipe
    has_gpu_test: bool = False
    suite_source: str = ""  # a digest of that table's `source`
    build_requirements: dict[str, str] = {}  # what was installed for the build, by project: name==version
    siblings: dict[str, str] = {}  # the version of each wheel that it was built against, by recipe
    lock_files: dict[str, str] = {}  # their text, by path
    compiler: str = ""
    config_settings: dict[str, str] = {}
    native: bool = False  # compiled for the builder's own CPU
    had_network: bool = False  # whether the compile could reach one
    fixed_path: bool = False  # whether it ran in /shelf/work, whatever the tree's own path
    cross_compiled: bool = False
    image: str | None = None
    image_id: str | None = None
    host: str = ""
    usage: Usage = Field(default_factory=Usage)
