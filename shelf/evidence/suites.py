"""Runs upstream's tests with pytest against the installed wheel, and judges the outcome."""

import re
import shutil
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from shelf.config.credentials import declared_secrets
from shelf.config.recipe import Test
from shelf.evidence.attempts import Attempt, matching_gpus, no_gpu
from shelf.evidence.runner import Runner, WheelSet, running, staying_in
from shelf.evidence.subjects import Subject
from shelf.evidence.suite_files import unpack_tests
from shelf.gpu import Gpu
from shelf.support.secrets import scrub
from shelf.support.units import parse_duration
from shelf.toolchains.entrances import Entrance
from shelf.toolchains.environment import Environment
from shelf.toolchains.process import Outcome, Watch
from shelf.toolchains.requirement_cache import cached_wheels
from shelf.wheels.record import TESTS_FILE
from shelf.wheels.scan import read_member
from shelf_index.channel import Evidence
from shelf_index.state.evidence import Status

_LARGEST_TESTS = 1 << 30
_IDS_KEPT = 200  # the JUnit file has them all
_TESTS_FAILED, _NO_TESTS = 1, 5  # pytest's exit codes


class _Ran(BaseModel):
    """From inside/suite.py."""

    status: int
    collected: int
    outcomes: dict[str, str]


def suite_requirements(suite: Test) -> list[str]:
    return ["pytest", *suite.requires]


def run_suite(
    environment: Environment, subject: Subject, others: Sequence[Path], gpus: Sequence[Gpu], watch: Watch
) -> Attempt:
    suite = subject.suite
    assert suite
    usable = matching_gpus(gpus, environment.arch, subject.report.targets) if suite.gpu else []
    if suite.gpu and not usable:
        return no_gpu("suite", environment, gpus)
    wheels = WheelSet([subject], others)
    wheels = wheels.adding(cached_wheels(environment, suite_requirements(suite), wheels.paths, watch))
    lines: list[str] = []
    with running(environment, wheels) as runner:
        ours = [*_lay_out_tests(runner, subject), f"--junitxml={runner.where('junit.xml')}"]
        # A known failure must not keep the rest from running.
        ours += ["--continue-on-collection-errors", "--maxfail=0"]
        started = time.monotonic()
        outcome = runner.run(
            "suite",
            [runner.where("suite.json"), *suite.pytest, *ours],
            watch.also(lines.append),
            gpus=usable,
            cwd="tests",
            env=suite.env | declared_secrets(subject.secrets, "test"),
            timeout=parse_duration(suite.timeout) or None,
        )
        seconds = round(time.monotonic() - started, 1)
        results, junit = runner.folder / "suite.json", runner.folder / "junit.xml"
        ran = _Ran.model_validate_json(results.read_bytes()) if results.exists() else None
        report = scrub_xml(junit.read_text("utf-8", errors="replace")) if junit.exists() else b""
    facts = _facts(ran.outcomes, suite.known_failures) if ran else {}
    status, detail = _judge(ran, outcome, facts, suite)
    gpu = usable[0].title if usable else ""
    evidence = Evidence(
        "suite", status, environment.place, environment.arch, detail, gpu=gpu, seconds=seconds, facts=facts
    )

    def staging(tree: Path) -> Entrance:
        kept = staying_in(tree, environment, wheels)
        return kept.entrance(
            ["-m", "pytest", *suite.pytest, *_lay_out_tests(kept, subject)], usable, "tests", suite.env
        )

    return Attempt(evidence, "\n".join(lines), report, staging)


def _lay_out_tests(runner: Runner, subject: Subject) -> list[str]:
    """Gives the arguments that pytest needs for them."""
    shutil.rmtree(runner.folder / "tests", ignore_errors=True)
    unpack_tests(read_member(subject.report.path, TESTS_FILE, _LARGEST_TESTS), runner.folder / "tests")
    (runner.folder / "pytest.ini").touch()  # or pytest would search this machine's folders above for settings
    return [f"--rootdir={runner.where('tests')}"]


def scrub_xml(text: str) -> bytes:
    """Piece by piece between the markup, so that hiding a secret cannot swallow a tag."""
    return re.sub(r'[^<>"&]{8,}', lambda piece: scrub(piece[0]), text).encode()


def _facts(outcomes: Mapping[str, str], known_failures: Mapping[str, str]) -> dict[str, Any]:
    failing, known = [], {}
    for test, outcome in outcomes.items():
        if outcome != "failed":
            continue
        patterns = [pattern for pattern in known_failures if _covers(pattern, test)]
        if patterns:
            known[patterns[0]] = known_failures[patterns[0]]
        else:
            failing.append(test)
    now_passing = []
    for pattern in known_failures:
        if {outcome for test, outcome in outcomes.items() if _covers(pattern, test)} - {"skipped"} == {"passed"}:
            now_passing.append(pattern)
    counts = Counter(outcomes.values())
    return {
        "passed": counts["passed"],
        "failed": len(failing),
        "known": counts["failed"] - len(failing),
        "skipped": counts["skipped"],
        "failing": list(map(scrub, failing[:_IDS_KEPT])),
        "known_failures": known,
        "now_passing": now_passing,
    }


def _covers(pattern: str, test: str) -> bool:
    """An id also covers its parameters, and a file or a class its tests."""
    start = ".*".join(map(re.escape, pattern.removeprefix("./").split("*")))
    return re.fullmatch(rf"{start}(\[.*|::.*)?", test, re.DOTALL) is not None


def _judge(ran: _Ran | None, outcome: Outcome, facts: Mapping[str, Any], suite: Test) -> tuple[Status, str]:
    if outcome.timed_out:
        return "failed", f"it had not ended after {suite.timeout}"
    if ran is None or outcome.status:
        return "failed", f"pytest crashed, or was ended, with status {outcome.status}"
    counts = [(facts[name], title) for name, title in _COUNTS.items() if facts[name]]
    summary = ", ".join(f"{count} {title}" for count, title in counts)
    if facts["failed"]:
        return "failed", summary
    if ran.status not in (0, _TESTS_FAILED, _NO_TESTS) or len(ran.outcomes) < ran.collected:
        return "failed", f"pytest stopped early, with status {ran.status}; check `pytest` under [test]"
    if not ran.outcomes:
        return "failed", "it collected no test; check `pytest` under [test]"
    if not facts["passed"]:
        return "failed", f"no test passed: {summary}"
    if ran.status == _TESTS_FAILED and not facts["known"]:
        return "failed", f"{summary}, but a plug-in of pytest failed the run"
    return "passed", summary


_COUNTS = {"failed": "failed", "passed": "passed", "known": "known to fail", "skipped": "skipped"}
