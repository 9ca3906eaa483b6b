"""The build key: a hash of all that is known to decide a wheel's content."""

import hashlib
import re
import shlex
from collections.abc import Collection, Mapping, Sequence

from shelf.config.build_files import read_build_file
from shelf.config.recipe import Patch, Recipe
from shelf.config.toolchain import Toolchain
from shelf.sources.patches import patch_digest
from shelf.support.hashing import digest_of
from shelf.support.secrets import masked, scrub
from shelf.toolchains.environment import Environment
from shelf.wheels.record import SourceRecord

# Raise it by hand when the same inputs should give another wheel.
PIPELINE = "2"
OF_ONE_PYTHON = ("python", "interpreter")
OF_THE_ENVIRONMENT = ("image", "fingerprint")
_DIGEST = re.compile(r"[0-9a-f]{40,}")


def key_inputs(
    recipe: Recipe,
    environment: Environment,
    sources: Sequence[SourceRecord],
    patches: Sequence[Patch],
    siblings: Mapping[str, Mapping[str, str]],
) -> dict[str, str]:
    """`sources` are the main one and the further ones. `siblings` has the inputs of each, by its name."""
    inputs = {"pipeline": PIPELINE, "recipe": recipe.name}
    inputs |= _source_inputs(recipe, sources, patches)
    inputs |= _build_inputs(recipe, environment.builder.toolchain)
    inputs |= _environment_inputs(recipe, environment)
    for name, theirs in siblings.items():
        # Its own inputs name the Python, if it varies with that.
        inputs[f"sibling {name}"] = digest_of(shared_inputs(theirs, OF_ONE_PYTHON))
        inputs["channel"] = environment.channel  # the sibling's version names it
    # Empty ones are left out, so that a new kind of input changes no key that does without it.
    return {name: value for name, value in inputs.items() if value}


def _source_inputs(recipe: Recipe, sources: Sequence[SourceRecord], patches: Sequence[Patch]) -> dict[str, str]:
    source, *further = sources
    inputs = {"source": source.digest, "subdirectory": recipe.source.subdirectory.strip("./")}
    if source.kind == "git":
        inputs["submodules"] = " ".join(sorted(recipe.source.submodules))
    if source.tags:
        inputs["git tags"] = digest_of(source.tags)
    if source.kind in ("sdist", "url"):  # a new name with the old digest must fail its download
        inputs["archive"] = source.location
    for extra, pin in zip(recipe.source.extra, further, strict=True):
        inputs[f"source in {extra.into}"] = digest_of([pin.digest, pin.tags, extra.submodules, extra.unpack])
    if patches:
        inputs["patch"] = digest_of([patch_digest(patch) for patch in patches])
    return inputs


def _build_inputs(recipe: Recipe, toolchain: Toolchain) -> dict[str, str]:
    build = recipe.build
    inputs = {
        "options": " ".join(recipe.build_options),
        "before": shlex.join(build.before),
        "command": shlex.join(build.command),
        "assets": shlex.join(sorted(recipe.output.assets)),
        "build requirements": scrub(" ".join(sorted(build.requires))),
        "secrets": " ".join(sorted(build.secrets)),
        "unset variables": " ".join(sorted(build.unset)),
        "repair exclusions": " ".join(sorted(recipe.repair.exclude)),
        "dropped files": " ".join(sorted(recipe.repair.drop)),
        "lock files": " ".join(sorted(build.lock_files)),
        "constraints": scrub(" ".join(sorted(toolchain.constraints))),
        "stamp": recipe.stamp.style,
    }
    for name, path in recipe.files.items():
        inputs[f"file {name}"] = hashlib.sha256(read_build_file(path)).hexdigest()
    if not build.declared_requires:
        inputs["declared requirements"] = "ignored"
    if build.crates is not None:
        inputs["crates"] = shlex.join(build.crates) or "none"
    if build.network:
        inputs["network"] = "on"
    if toolchain.engine_args:
        inputs["engine arguments"] = digest_of(toolchain.engine_args)
    for name, value in recorded({**toolchain.env, **build.env}).items():
        inputs[f"env {name}"] = f'"{value}"'
    for name, value in recorded(build.config_settings).items():
        inputs[f"setting {name}"] = f'"{value}"'
    for name, folders in build.prepend.items():
        inputs[f"prepend {name}"] = f'"{":".join(folders)}"'
    if toolchain.setup:
        inputs["set-up lines"] = digest_of(toolchain.setup)
    if toolchain.kind == "cibuildwheel":
        inputs["builder"] = "cibuildwheel"
    return inputs


def _environment_inputs(recipe: Recipe, environment: Environment) -> dict[str, str]:
    facts, builder = environment.facts, environment.builder
    inputs = {"image": builder.image_id or ""}
    if builder.fingerprint:
        inputs["fingerprint"] = digest_of(builder.fingerprint)
    if "arch" in recipe.varies:
        inputs["arch"] = environment.arch
    if "python" in recipe.varies:
        inputs["python"] = facts.abi
    if "python" in recipe.varies and not builder.why_unnamed:  # one image can hold several environments
        inputs["interpreter"] = facts.executable
    inputs |= {"machine": facts.machine, "glibc": facts.glibc, "compiler": facts.compiler}
    for name, runtime in facts.runtimes.items():
        if name in recipe.needs:
            inputs[name] = runtime.build
    if facts.torch and "torch" in recipe.needs:
        inputs["torch"] = facts.torch.version
        inputs["torch C++ ABI"] = "cxx11" if facts.torch.cxx11_abi else "pre-cxx11"
    return inputs


def shared_inputs(inputs: Mapping[str, str], without: Collection[str]) -> dict[str, str]:
    return {name: value for name, value in inputs.items() if name not in without}


def recorded(values: Mapping[str, str]) -> dict[str, str]:
    """The record is published, so credentials stay out of it."""
    return {name: masked(name, value) for name, value in values.items()}


def make_key(inputs: Mapping[str, str]) -> str:
    return digest_of(inputs)[:32]


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    changes = []
    for name in dict.fromkeys([*new, *old]):
        before, after = old.get(name, ""), new.get(name, "")
        if before != after:
            changes.append(f"{name} {_change(name, before, after)}")
    return changes


def _change(name: str, before: str, after: str) -> str:
    if not (_DIGEST.fullmatch(before) or _DIGEST.fullmatch(after)):
        return f"{before or 'none'} → {after or 'none'}"
    if not before:
        return "added"
    if not after:
        return "removed"
    if name in ("source", "image"):
        return f"changed ({before[:8]} → {after[:8]})"
    return "changed"
