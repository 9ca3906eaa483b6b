"""Writes down what went into a build."""

import socket
from pathlib import Path

from packaging.utils import parse_wheel_filename

from shelf import __version__
from shelf.building.compile.variables import fill_each
from shelf.building.plan.cell import Cell
from shelf.building.plan.key import recorded
from shelf.config.recipe import ExtraSource
from shelf.gpu import vendor_of
from shelf.sources.patches import patch_digest, patch_name
from shelf.support.secrets import scrub
from shelf.wheels.record import BuildRecord, Usage
from shelf_index.channel import now


def build_record(cell: Cell, wheel: Path | None, usage: Usage) -> BuildRecord:
    """`wheel` is None for a recipe that makes assets."""
    recipe, environment = cell.recipe, cell.environment
    torch = environment.facts.torch if "torch" in recipe.needs else None
    runtime = vendor_of(environment.arch).runtime
    return BuildRecord(
        shelf_version=__version__,
        recipe=recipe.name,
        key=cell.key,
        inputs=cell.inputs,
        input_parts=_input_parts(cell),
        toolchain=environment.toolchain,
        arch=environment.arch,
        python=environment.facts.python,
        varies=tuple(recipe.varies),
        built_at=now(),
        source=cell.source,
        upstream_version=str(parse_wheel_filename(wheel.name)[1]) if wheel else "",
        options=tuple(recipe.options),
        # The job count is in `usage`; here it would show as a change in `release diff`.
        env=recorded(
            fill_each({name: value for name, value in recipe.build.env.items() if "{jobs}" not in value}, cell, 0)
        ),
        torch=torch.version if torch else None,
        torch_cxx11_abi=torch.cxx11_abi if torch else None,
        gpu_runtime=f"{runtime} {environment.runtime.build}"
        if environment.runtime and runtime in recipe.needs
        else None,
        compiler=environment.facts.compiler,
        config_settings=recorded(recipe.build.config_settings),
        image=environment.builder.image,
        image_id=environment.builder.image_id,
        host=socket.gethostname(),
        usage=usage,
    )


def _input_parts(cell: Cell) -> dict[str, dict[str, str]]:
    """With these, `release diff` can say which patch changed, and to what a further source moved."""
    parts: dict[str, dict[str, str]] = {}
    for number, patch in enumerate(cell.patches, 1):
        name, patches = scrub(patch_name(patch)), parts.setdefault("patch", {})
        patches[f"{name} #{number}" if name in patches else name] = patch_digest(patch)
    for extra in cell.recipe.source.extra:
        parts[f"source in {extra.into}"] = _parts_of_source(extra)
    return parts


def _parts_of_source(extra: ExtraSource) -> dict[str, str]:
    parts = {"from": scrub(extra.git or extra.sdist or extra.url or "")}
    if extra.git:
        return parts | {"commit": (extra.rev or "").lower(), "submodules": " ".join(extra.submodules)}
    return parts | {"sha256": extra.sha256 or "", "unpacked": "yes" if extra.unpack else "no"}
