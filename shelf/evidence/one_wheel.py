"""Tries one new wheel in its toolchain: the load, the GPU test or upstream's suite."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from shelf.config.recipe import Recipe
from shelf.evidence.attempts import Attempt, gpu_tests, load_check, matching_gpus, not_run
from shelf.evidence.results import CANNOT_LOAD
from shelf.evidence.runner import WheelSet
from shelf.evidence.subjects import subject_of
from shelf.evidence.suites import run_suite
from shelf.gpu import Gpu
from shelf.toolchains.environment import Environment
from shelf.toolchains.process import Watch
from shelf.wheels.report import WheelReport
from shelf_index.state.records import EvidenceKind


class Supplier(Protocol):
    """Of the wheels that a set needs beside it."""

    def ours(self, wheels: WheelSet) -> list[Path]: ...

    def complete(self, wheels: WheelSet) -> list[Path]: ...


def try_wheel(
    kind: EvidenceKind,
    report: WheelReport,
    environment: Environment,
    recipe: Recipe,
    supplier: Supplier,
    gpus: Sequence[Gpu],
    watch: Watch,
) -> Attempt:
    if reason := environment.builder.toolchain.cannot_load:
        return not_run(kind, environment, reason, CANNOT_LOAD)
    subject = subject_of(report, environment, recipe)
    wheels = WheelSet([subject])
    if kind == "suite":
        return run_suite(environment, subject, supplier.complete(wheels), gpus, watch)
    wheels = wheels.adding(supplier.ours(wheels))
    if kind == "load":
        return load_check(environment, wheels, supplier.complete, watch)
    gpu = matching_gpus(gpus, environment.arch, report.targets)[0]
    return gpu_tests(environment, wheels, [report.name], gpu, supplier.complete, watch)[report.name]
