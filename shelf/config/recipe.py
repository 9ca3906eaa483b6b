"""The schema of recipe.toml.

A recipe is a stack of layers, each of which can set any part of it. From the bottom: the file's top level, its
[vendor.rocm] or [vendor.cuda], its [arch.NAME] and [toolchain.NAME], the same from [recipe.NAME] in shelf.toml, the
chosen [option.NAME] tables, and the command line. `layers.py` merges them.
"""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from packaging.specifiers import SpecifierSet
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from shelf.config.fields import (
    LOWER_CASE,
    NOT_EXPANDED,
    ONE_OR_MANY,
    WORDS,
    Arch,
    Archs,
    Duration,
    Env,
    Label,
    Name,
    Requirements,
    Size,
    Table,
    Text,
    Texts,
    Variable,
    Words,
    matching,
)
from shelf.config.placeholders import FILE_PLACEHOLDER, check_placeholders

SOURCE_KINDS = ("git", "sdist", "url", "path")
TEMPLATE_KEYS = ("env", "prepend", "config_settings", "before", "command")  # of [build], filled for each compile


def _inside_tree(path: str) -> str:
    if Path(path).is_absolute() or ".." in Path(path).parts:
        raise ValueError(f"{path!r} must be a path inside the source tree")
    return path


Template = Annotated[Text, AfterValidator(check_placeholders)]
TreePath = Annotated[Text, matching(r".+", "a path"), AfterValidator(_inside_tree)]
Need = Annotated[Literal["rocm", "cuda", "torch"], LOWER_CASE]
Axis = Annotated[Literal["arch", "python"], LOWER_CASE]
Runtime = Annotated[Literal["rocm", "cuda"], LOWER_CASE]
Reason = Annotated[Text, matching(r"(?s).*\S.*", "a reason: say why this test fails")]
Specifier = Annotated[str, AfterValidator(lambda text: str(SpecifierSet(text)))]
Versions = dict[Literal["torch", "rocm", "cuda", "python"], Specifier]


class Patch(Table):
    """A diff (`file`), or a replacement of text (`files`, `old`, `new`), which survives changes of the pin."""

    file: Text | None = None
    """A unified diff, relative to the file that names it. One that the source already holds is skipped."""
    files: Annotated[list[TreePath], ONE_OR_MANY] = []
    """Globs in the source tree, in which `old` becomes `new`."""
    old: Text = ""
    new: Text = ""
    optional: bool = False
    """Go on where the patch does not apply, or `old` is found nowhere."""
    when: Versions = {}
    """Apply only with these probed versions: { torch = ">=2.14" }."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        is_diff = self.file and not (self.files or self.old or self.new)
        if not is_diff and not (self.files and self.old and not self.file):
            raise ValueError("a patch has either `file`, or `files`, `old` and `new`")
        return self


def _as_patch(value: object) -> object:
    return {"file": value} if isinstance(value, str) else value


Patches = Annotated[list[Annotated[Patch, BeforeValidator(_as_patch, json_schema_input_type=str | Patch)]], ONE_OR_MANY]
Sha256 = Annotated[str, matching(r"[0-9a-f]{64}", "a SHA-256: it has 64 hex digits"), LOWER_CASE]


class Origin(Table):
    """git + rev, sdist + sha256, url + sha256, or path."""

    git: Annotated[Text, matching(r"[^-].*", "a git address")] | None = None
    rev: Annotated[Text, matching(r"[^-\s]\S*", "a commit, tag or branch")] | None = None
    submodules: Annotated[
        list[TreePath],
        BeforeValidator(
            lambda value: (["."] if value else []) if isinstance(value, bool) else value,
            json_schema_input_type=bool | list[str],
        ),
    ] = ["."]
    """true, false, or the paths of those to fetch."""
    sdist: Annotated[str, matching(r"[A-Za-z0-9._-]+ *== *[0-9][\w.!+]*", "of the form name==version")] | None = None
    url: Annotated[Text, matching(r"(https?|file)://.+", "an http, https or file URL")] | None = None
    sha256: Sha256 | None = None
    path: Text | None = None
    """A folder or an archive, relative to the file that names it."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(kinds := [kind for kind in SOURCE_KINDS if getattr(self, kind)]) > 1:
            raise ValueError(f"it has both {' and '.join(kinds)}; keep one")
        return self


class ExtraSource(Origin):
    """A further source, such as a meson subproject, or an archive that CMake would download."""

    into: TreePath
    """Its place in the main source's tree."""
    unpack: bool = True
    """With false, an archive is put there as a file."""

    @model_validator(mode="after")
    def _is_pinned(self) -> Self:
        has_commit = self.git and re.fullmatch(r"[0-9a-fA-F]{40}", self.rev or "")
        if not has_commit and not (self.sha256 and (self.url or self.sdist)):
            raise ValueError("it needs `git` with a whole commit as `rev`, or `url` or `sdist` with `sha256`")
        if self.git and not self.unpack:
            raise ValueError("unpack = false is for archives")
        return self


class Source(Origin):
    """git + rev, sdist + sha256, url + sha256, or path. A layer that names one of these drops the one below it."""

    subdirectory: TreePath = "."
    """Where the project to build lies in the source."""
    patches: Patches | None = None
    """Applied in order. Without this key: every *.patch beside the recipe."""
    extra_patches: Patches = []
    """Applied after `patches`. Those of all layers add up."""
    extra: list[ExtraSource] = []
    """Laid into the tree before the patches."""


class Build(Table):
    requires: Requirements = []
    """Installed for the build only, where the toolchain lacks them. They never replace its torch."""
    declared_requires: bool = True
    """Also install what the source's pyproject.toml lists under [build-system]."""
    versions: Versions = {}
    """The probed versions that the toolchain must have, checked before building: { rocm = ">=7.0" }."""
    programs: Words = []
    """Programs that the toolchain must have on its PATH, checked before building."""
    headers: Words = []
    """Headers that the toolchain must have, as they are included: "hipcub/hipcub.hpp". Checked before building."""
    libraries: Words = []
    """Libraries that the toolchain must have, as after -l ("MIOpen") or by file name ("libcudnn.so.9")."""
    env: Annotated[dict[Variable, Template], NOT_EXPANDED] = {}
    """With placeholders, such as {arch}, {python}, {jobs}, {gpu_root}, {package:NAME} and {file:PATH}."""
    prepend: dict[Variable, Annotated[list[Template], ONE_OR_MANY]] = {}
    """Folders to put first in a variable such as CPATH. One of a missing {package:NAME} is left out."""
    unset: Annotated[list[Variable], WORDS] = []
    """Variables that the build must not see, from the image or from a lower layer."""
    secrets: Annotated[list[Variable], WORDS] = []
    """Variables that the build gets from your environment. Their values are written nowhere, and are not in the key."""
    config_settings: dict[str, Template] = {}
    """Passed to the build back end."""
    before: list[Template] = []
    """A program and its arguments, run in the source just before the build: ["{interpreter}", "{file:prepare.py}"]."""
    command: list[Template] = []
    """A program and its arguments, run in the source in place of a wheel's build. It makes [output] assets."""
    crates: Annotated[list[TreePath], ONE_OR_MANY] | None = None
    """The Cargo.toml files whose crates are fetched before the compile. Without this key: the project's own."""
    lock_files: Annotated[list[TreePath], ONE_OR_MANY] = []
    """Files in which the build notes the dependencies that it resolved itself. The record keeps them."""
    survey: bool = True
    """List the build's compiles first, and run them in parallel into the compiler cache."""
    memory_per_job: Size = "2GB"
    max_jobs: Annotated[int, Field(ge=1)] | None = None
    """The most jobs that this build can keep busy. Other cells run beside it on the cores that are left."""
    timeout: Duration | None = None
    network: bool = False
    gpu: bool = False
    """Ask for a matching GPU while compiling. Without one, the build is recorded as cross-compiled."""

    @property
    def templates(self) -> list[str]:
        """Every text that can hold a placeholder."""
        templates = [*self.env.values(), *self.config_settings.values(), *self.before, *self.command]
        for folders in self.prepend.values():
            templates.extend(folders)
        return templates

    @property
    def file_names(self) -> list[str]:
        """The PATH of each {file:PATH}."""
        return sorted(set(FILE_PLACEHOLDER.findall("\n".join(self.templates))))


class Output(Table):
    assets: Annotated[list[TreePath], ONE_OR_MANY] = []
    """The files that [build] command leaves in the source, which join a release as they are."""


class Repair(Table):
    exclude: Texts = []
    """Globs of more libraries that belong to the image, and are never bundled."""
    split_debug: bool = False
    """Move debug information out of the wheel's binaries, into files that the store keeps beside the wheel."""
    drop: Annotated[list[Template], ONE_OR_MANY] = []
    """Globs of files to leave out of the wheel. One that starts with `!` keeps what it matches."""


class Stamp(Table):
    style: Literal["local", "build-tag"] = "local"
    """Use build-tag where other packages compare this one's version with a ceiling."""


class Expect(Table):
    files: Texts = []
    """Globs that must each match a file in the wheel."""
    device_code: Texts = []
    """Globs of files that must hold kernels for the arch."""
    unused: Texts = []
    """Globs of binaries that the image never loads, such as those for other archs or for another vendor."""
    kernels: Texts = []
    """Globs of demangled names. Each must match a kernel for the arch, and all that it matches must have a body."""
    jit: bool = False
    """The wheel may cover its arch only through JIT, from PTX or SPIR-V."""
    native: bool = False
    """Code for the builder's own CPU, as from -march=native, is meant."""


class Test(Table):
    pytest: Texts = []
    """pytest's arguments, with paths from the top of the project: ["tests/test_it.py", "-k", "causal"]."""
    files: Annotated[list[TreePath], ONE_OR_MANY] = []
    """Globs of what the tests need from outside their own folder."""
    gpu: bool = True
    """Whether the suite needs a GPU of the channel's arch."""
    known_failures: dict[Text, Reason] = {}
    """Test ids that may fail, each with its reason. A `*` matches anything, and an id covers its parameters."""
    requires: Requirements = []
    """Installed for the suite only, with pytest, where the toolchain lacks them."""
    env: Env = {}
    """Set for the suite only."""
    secrets: Annotated[list[Variable], WORDS] = []
    """Variables that the suite and the GPU test get from your environment. Their values are written nowhere."""
    timeout: Duration = "30m"
    source: Source | None = None
    """Where the tests are, if the source that is built lacks them."""


class RunTime(Table):
    env: Env = {}
    """Set for the load check and the GPU test, and printed as ENV lines for Dockerfiles."""


class Provenance(Table):
    """Where upstream's own build leaves a record in the wheel, for wheels that shelf did not build."""

    file: Text | None = None
    patterns: dict[Literal["commit", "torch", "gpu_runtime", "targets"], Text] = {}
    """Regular expressions, each with one group, searched for in that file's text."""


class Layer(Table):
    project: Name | None = None
    """The distribution's name, where it is not the recipe's."""
    varies: Annotated[list[Axis], WORDS] = ["arch", "python"]
    """The axes that change the wheel. Cells that differ in no such axis share one build."""
    needs: Annotated[list[Need], WORDS] = []
    """Checked before building. Their probed versions enter the build key."""
    archs: Archs = []
    """The supported archs; empty for all."""
    options: Annotated[list[Label], WORDS] = []
    """The options that are on."""
    source: Source = Field(default_factory=Source)
    build: Build = Field(default_factory=Build)
    output: Output = Field(default_factory=Output)
    repair: Repair = Field(default_factory=Repair)
    stamp: Stamp = Field(default_factory=Stamp)
    expect: Expect = Field(default_factory=Expect)
    test: Test = Field(default_factory=Test)
    runtime: RunTime = Field(default_factory=RunTime)
    provenance: Provenance = Field(default_factory=Provenance)


class Option(Layer):
    """Options combine: a list that several of them set is the union of theirs, and replaces the recipe's."""

    description: str = ""


class Variants(Layer):
    """A layer with its conditional ones; also the form of [recipe.NAME] in shelf.toml."""

    vendor: dict[Runtime, Layer] = {}
    arch: dict[Arch, Layer] = {}
    toolchain: dict[Label, Layer] = {}
    option: dict[Label, Option] = {}


class RecipeFile(Variants):
    """How to build one package, and what a good result holds."""

    name: Name
    description: str = ""


class Recipe(Layer):
    """A recipe with its layers merged for one toolchain and arch. Its paths are absolute."""

    name: str
    description: str = ""
    project: str
    folder: Path
    toolchain_layers: list[str] = []
    build_options: list[str] = []
    """The options that are on, less those that only choose tests."""
    offered_options: dict[str, str] = Field(default_factory=dict)
    files: dict[str, Path] = Field(default_factory=dict)
    """Where each {file:PATH} lies, by its PATH."""

    @model_validator(mode="before")
    @classmethod
    def _without_unused_files(cls, data: dict[str, Any]) -> dict[str, Any]:
        """A higher layer may have replaced the text that named one."""
        if not data.get("files"):
            return data
        used = Build.model_validate(data.get("build", {})).file_names
        return {**data, "files": {name: Path(path) for name, path in data["files"].items() if name in used}}

    @property
    def smoke(self) -> Path | None:
        """The script with the recipe's `load()` and `gpu_test()`."""
        path = self.folder / "smoke.py"
        return path if path.is_file() else None
