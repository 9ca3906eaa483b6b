"""This machine: its container engine, GPUs, memory and disks."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from shelf.building.machine import machine_limits
from shelf.config.recipe import Recipe
from shelf.doctor.results import Result
from shelf.evidence.attempts import matching_gpus
from shelf.gpu import Gpu
from shelf.inside.examine import closed_devices, missing_devices
from shelf.support.cache import Cache
from shelf.support.programs import last_line
from shelf.support.units import format_size
from shelf.toolchains.engines import OciEngine, choose_engine
from shelf_index.errors import UsageError

LEAST_DISK = 10**9
AMPLE_DISK = 20 * 10**9


def check_engine(wanted: str | None, image: str | None, cache: Cache) -> Iterator[Result]:
    """Without an image, the toolchain needs no engine."""
    try:
        engine = choose_engine(wanted, image or "", cache)
    except UsageError:
        if image:
            raise
        yield Result("engine", "skipped", "there is none, and only a toolchain with an image needs one")
        return
    tried = engine.ask("info" if isinstance(engine, OciEngine) else "--version")
    if tried.returncode:
        cause = last_line(tried.stderr)
        cure = "Start it, or set another `engine` for the toolchain"
        yield Result("engine", "failed" if image else "warning", f"{engine.name} does not work: {cause}", cure)
    else:
        yield Result("engine", "ok", engine.ask("--version").stdout.strip())


def devices_of(gpus: Sequence[Gpu]) -> list[str]:
    devices: list[str] = []
    for gpu in gpus:
        devices += gpu.devices
    return list(dict.fromkeys(devices))


def check_gpus(gpus: Sequence[Gpu], arch: str | None) -> Iterator[Result]:
    if not gpus:
        yield Result("gpu", "warning", "none is visible", "Builds need none; run `shelf test` on a machine with one")
        return
    counts = Counter(gpu.arch for gpu in gpus)
    found = ", ".join(f"{count} x {name}" for name, count in counts.items())
    if missing := missing_devices(devices_of(gpus)):
        cure = "Load the GPU's driver; in a container, start it with these devices"
        yield Result("gpu", "failed", f"{found}, but there is no {', '.join(missing)}", cure)
    elif closed := closed_devices(devices_of(gpus)):
        # Not a failure yet: an engine's daemon may open them. The toolchain's own check decides.
        cure = "Join the groups that own them, usually video and render, and log in again"
        yield Result("gpu", "warning", f"{found}, but you may not open {', '.join(closed)}", cure)
    else:
        yield Result("gpu", "ok", found)
    if arch and not matching_gpus(gpus, arch):
        yield Result("gpu", "warning", f"none runs {arch} code", f"Run `shelf test` on a machine with a {arch} GPU")


def check_memory(recipes: Sequence[Recipe]) -> Iterator[Result]:
    limits = machine_limits()
    cores = "1 core" if limits.cores == 1 else f"{limits.cores} cores"
    has = f"{format_size(limits.memory)} for {cores}"
    starved = [recipe for recipe in recipes if not limits.jobs(recipe.build)]
    if starved:
        wants = ", ".join(f"{recipe.name} ({recipe.build.memory_per_job})" for recipe in starved)
        cure = "Raise the memory limit, or build those elsewhere"
        yield Result("memory", "warning", f"{has}, which is less than one compile job of {wants}", cure)
    else:
        yield Result("memory", "ok", has)


def nearest_existing(path: Path) -> Path:
    while not os.path.lexists(path):
        path = path.parent
    return path


def can_write(path: Path) -> bool:
    """Whether the folder can be written, or made."""
    existing = nearest_existing(path)
    return existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)


def check_disk(setting: str, folder: Path) -> Iterator[Result]:
    cure = f"Make room, or set {setting} in shelf.toml to another folder"
    if not can_write(folder):
        yield Result("disk", "failed", f"{folder} cannot be written", f"Set {setting} in shelf.toml to another folder")
        return
    free = shutil.disk_usage(nearest_existing(folder)).free
    has = f"{format_size(free)} free for {folder}"
    if free >= AMPLE_DISK:
        yield Result("disk", "ok", has)
    elif free >= LEAST_DISK:
        yield Result("disk", "warning", f"only {has}", cure)
    else:
        yield Result("disk", "failed", f"only {has}", cure)
