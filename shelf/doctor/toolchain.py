"""What a toolchain holds: Python, a GPU runtime and torch, each once, and whether they reach the GPUs."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from shelf.building.plan.needs import toolchain_warnings
from shelf.config.recipe import Recipe
from shelf.doctor.machine import devices_of
from shelf.doctor.results import Result
from shelf.gpu import VENDORS, Gpu, vendor_of
from shelf.inside.probe import ANSWER
from shelf.toolchains.environment import Environment, ask

TIME_LIMIT = 10 * 60
_NAMES_SHOWN = 5


def check_basics(environment: Environment) -> Iterator[Result]:
    facts = environment.facts
    place = environment.builder.image or "this machine"
    python = f"Python {facts.python_version} at {facts.executable}"
    yield Result("toolchain", "ok", f"{place}: {python}, glibc {facts.glibc}, {facts.machine}")
    if not facts.compiler:
        yield Result("toolchain", "warning", "it has no C++ compiler", "Install g++ there to build in it")


def check_runtime(environment: Environment) -> Iterator[Result]:
    vendor, runtime, torch = vendor_of(environment.arch), environment.runtime, environment.facts.torch
    cure = "Install it there, load it with the toolchain's `setup` lines, or choose another toolchain"
    if runtime:
        details: str = runtime.layout
        if runtime.build != runtime.version:
            details += f", build {runtime.build}"
        yield Result("runtime", "ok", f"{vendor.title} {runtime.version} in {runtime.root} ({details})")
    elif torch and vendor.runtime in torch.runtimes:
        yield Result(
            "runtime", "warning", f"it has no {vendor.title} compiler, so it runs wheels but builds none", cure
        )
    else:
        yield Result("runtime", "failed", f"it has no {vendor.title}", cure)


def check_torch(environment: Environment, recipes: Sequence[Recipe]) -> Iterator[Result]:
    vendor, torch = vendor_of(environment.arch), environment.facts.torch
    cure = f"Install a torch for {vendor.title} there"
    if torch is None:
        yield Result("torch", "warning", "it is not installed, so recipes that need it cannot be built", cure)
    elif torch.error:
        yield Result("torch", "failed", f"torch {torch.version} cannot be imported: {torch.error}", cure)
    elif vendor.runtime not in torch.runtimes:
        built_for = " and ".join(torch.runtimes) or "the CPU alone"
        yield Result("torch", "failed", f"torch {torch.version} is built for {built_for}", cure)
    else:
        abi = "with" if torch.cxx11_abi else "without"
        built_for = f"{vendor.title} {torch.runtimes[vendor.runtime]}"
        yield Result("torch", "ok", f"torch {torch.version} for {built_for}, {abi} the C++11 ABI")
        warnings: list[str] = []
        for recipe in recipes:
            warnings += toolchain_warnings(recipe, environment)
        for warning in dict.fromkeys(warnings):
            yield Result("torch", "warning", warning)


def check_duplicates(environment: Environment) -> Iterator[Result]:
    patterns: list[str] = []
    for vendor in VENDORS:
        patterns += vendor.folders
    found = _examine(environment, "copies", patterns=patterns)
    if not found["trees"] and not found["copies"]:
        yield Result("duplicates", "ok", "no GPU runtime is installed as wheels")
        return
    copies: dict[str, str] = found["copies"]
    if not copies:
        trees = ", ".join(PurePosixPath(tree).name for tree in found["trees"])
        yield Result("duplicates", "ok", f"none among {trees}")
        return
    names = sorted({PurePosixPath(copy).name for copy in copies})
    shown = ", ".join(names[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        shown += f" and {len(names) - _NAMES_SHOWN} more"
    message = f"there are two copies of {shown}; a process that loads both can abort, or count no GPU"
    cure = "Make each copy a symlink, which unlike a hard link survives an image's layers:"
    for copy, original in copies.items():
        cure += "\n" + shlex.join(["ln", "-sfr", original, copy])
    yield Result("duplicates", "failed", message, cure)


def check_gpu_access(environment: Environment, gpus: Sequence[Gpu]) -> Iterator[Result]:
    vendor, torch = vendor_of(environment.arch), environment.facts.torch
    own = [gpu for gpu in gpus if vendor_of(gpu.arch) is vendor]
    if not own:
        return
    can_count = torch is not None and vendor.runtime in torch.runtimes
    found = _examine(environment, "gpu_access", own, devices=devices_of(own), torch=can_count)
    if found["unusable"]:
        cure = "Check the driver, and that you are in the groups that own them"
        yield Result("gpu access", "failed", f"the toolchain cannot open {', '.join(found['unusable'])}", cure)
    elif can_count and found["counted"] < len(own):
        cure = f"Cure any duplicates, and check that the driver is new enough for this {vendor.title}"
        yield Result("gpu access", "failed", f"torch counts {found['counted']} of {len(own)} GPUs", cure)
    elif can_count:
        yield Result("gpu access", "ok", "torch counts every GPU")
    else:
        yield Result("gpu access", "ok", "the toolchain can open each GPU")


def _examine(environment: Environment, question: str, gpus: Sequence[Gpu] = (), **arguments: object) -> Any:
    spec = json.dumps({"prefix": ANSWER, "question": question, "arguments": arguments})
    return ask(
        environment.builder,
        replace(environment.command(*environment.script("examine"), spec), gpus=gpus, timeout=TIME_LIMIT),
    )
