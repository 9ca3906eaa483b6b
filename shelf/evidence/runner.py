"""The one way to put a set together: pip installs it by hash, as a Dockerfile does, and then a script runs."""

import glob
import json
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel

from shelf.config.credentials import declared_secrets
from shelf.evidence.results import LOAD_MINUTES
from shelf.evidence.subjects import Subject
from shelf.gpu import Gpu, vendor_of
from shelf.support.hashing import file_digest
from shelf.support.secrets import scrub
from shelf.toolchains.base import Command, Mount
from shelf.toolchains.entrances import Entrance, inside
from shelf.toolchains.environment import Environment
from shelf.toolchains.process import Outcome, Watch
from shelf.toolchains.toolbox import toolbox
from shelf_index.errors import Refused
from shelf_index.pages.locks import EXACT_INSTALL
from shelf_index.state.evidence import Status
from shelf_index.wheel_names import split_wheel_name

_LINES_SHOWN = 12
_WHEELS = "wheels"  # in a kept tree


class InstallFailed(Refused):
    pass


class CannotCheck(Refused):
    """The check itself broke down, so nothing is known of the set."""


class Load(BaseModel):
    """From inside/check.py, as is the rest."""

    status: Status
    detail: Annotated[str, AfterValidator(scrub)]
    trace: Annotated[str, AfterValidator(scrub)]
    seconds: float
    is_shadowed: bool = False

    @property
    def lacks_package(self) -> bool:
        """Whether it missed a module or a library, which a requirement may bring."""
        is_module = self.detail.startswith(("ModuleNotFoundError", "PackageNotFoundError"))
        return is_module or (self.status == "failed" and "cannot open shared object file" in self.detail)


class Unmet(BaseModel):
    owner: str
    name: str
    message: str


class Results(BaseModel):
    unmet: list[Unmet]
    loads: dict[str, Load]  # by project
    together: Load | None

    def of(self, project: str) -> Load:
        """A wheel that is sound alone has still failed if it fails with the others."""
        alone, together = self.loads[project], self.together
        if alone.status != "passed" or together is None or together.status != "failed":
            return alone
        return together.model_copy(update={"detail": f"it loads alone, but not with the others: {together.detail}"})


@dataclass(frozen=True)
class WheelSet:
    subjects: Sequence[Subject]  # these are judged
    others: Sequence[Path] = ()  # these are only installed beside them

    @property
    def paths(self) -> list[Path]:
        return [*(subject.report.path for subject in self.subjects), *self.others]

    @property
    def env(self) -> dict[str, str]:
        env: dict[str, str] = {}
        for subject in self.subjects:
            env.update(subject.env)
        return env

    def adding(self, paths: Sequence[Path]) -> "WheelSet":
        return WheelSet(self.subjects, [*self.others, *paths])


class Runner:
    """Each `run` starts from the untouched toolchain. Nothing has a network."""

    def __init__(self, environment: Environment, wheels: WheelSet, work: Mount) -> None:
        self.environment = environment
        self.folder = work.path
        self._wheels = wheels
        self._work = work
        self._tools = toolbox(environment.cache)
        self._pip = environment.builder.tool(environment.facts.executable, self._tools, "pip")[1:]

    def where(self, *below: str | Path) -> str:
        return self.environment.builder.where(self._work, *below)

    def check(
        self, watch: Watch, *, requirements: bool = False, gpus: Sequence[Gpu] = (), gpu_tests: Collection[str] = ()
    ) -> Results:
        """Loads each subject, then all in one process. Those in `gpu_tests` also run their recipe's `gpu_test()`."""
        spec = {
            **self._check_spec(gpu_tests),
            "pip": self._pip if requirements else None,
            "after_load": self.environment.script("resolve")[-1],
            "results": self.where("results.json"),
        }
        (self.folder / "check.json").write_text(json.dumps(spec))
        lines: list[str] = []
        arguments = [self.where("check.json")]
        tested = [subject for subject in self._wheels.subjects if subject.report.name in gpu_tests]
        env = declared_secrets([name for subject in tested for name in subject.secrets], "test")
        noting = watch.also(lines.append)
        outcome = self.run(
            "check", arguments, noting, gpus=gpus, note_unmet=requirements, cwd=self._check_folder, env=env
        )
        if not (self.folder / "results.json").exists():
            last = f": {lines[-1]}" if lines else ""
            raise CannotCheck(f"the check ended with status {outcome.status}{last}", "`shelf -v` shows its output")
        return Results.model_validate_json((self.folder / "results.json").read_bytes())

    def check_entrance(self, gpus: Sequence[Gpu], gpu_tests: Collection[str]) -> Entrance:
        """Its step is the check as a Dockerfile runs it, which prints what it finds."""
        spec = {**self._check_spec(gpu_tests), "pip": None, "requirements_are_met": False}
        (self.folder / "check.json").write_text(json.dumps(spec))
        arguments = [*self.environment.script("check")[1:], self.where("check.json")]
        return self.entrance(arguments, gpus, self._check_folder)

    def entrance(
        self, arguments: Sequence[str], gpus: Sequence[Gpu], cwd: str | None, env: Mapping[str, str] | None = None
    ) -> Entrance:
        """For a shell in which the set is installed. Its step is Python with these arguments."""
        command, python = self._installing(note_unmet=False)
        command = self._placed(command, gpus, cwd, env or {})
        again = [[python, *arguments]] if cwd is None else [["cd", command.cwd], [python, *arguments]]
        note = f"The wheels in {self.where(_WHEELS)} are installed, afresh for each shell"
        return Entrance(again=again, inside=inside(self.environment, command, (), False), note=note)

    @property
    def _check_folder(self) -> str | None:
        """A container starts in its image's WORKDIR, from which `python -m` and `python -c` import first."""
        return None if self.environment.builder.is_disposable else ""

    def _check_spec(self, gpu_tests: Collection[str]) -> dict[str, object]:
        return {
            "wheels": [self._describe(subject) for subject in self._wheels.subjects],
            "projects": [split_wheel_name(path.name).project for path in self._wheels.paths],
            "driver": vendor_of(self.environment.arch).driver_libraries,
            "gpu_tests": list(gpu_tests),
            "minutes": LOAD_MINUTES,
        }

    def _placed(self, command: Command, gpus: Sequence[Gpu], cwd: str | None, env: Mapping[str, str]) -> Command:
        command = replace(command, cwd="." if cwd is None else self.where(cwd), gpus=gpus)
        return command.adding(env=self._wheels.env | dict(env))

    def run(
        self,
        script: str,
        arguments: Sequence[str],
        watch: Watch,
        *,
        gpus: Sequence[Gpu] = (),
        note_unmet: bool = False,
        cwd: str | None = "",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Outcome:
        """Installs the set, and runs a script of shelf/inside with the Python that sees it.

        `cwd` is below the scratch folder, or None for the folder in which the toolchain starts.
        """
        command, python = self._installing(note_unmet)
        argv = [*command.argv, *self.environment.builder.script(python, script), *arguments]
        command = self._placed(replace(command, argv=argv, timeout=timeout), gpus, cwd, env or {})
        lines: list[str] = []
        outcome = self.environment.builder.run(command, watch.also(lines.append))
        if not (self.folder / "installed").exists() and not outcome.timed_out:
            output = "\n".join(f"  {line}" for line in lines[-_LINES_SHOWN:])
            raise InstallFailed(f"pip cannot install the set:\n{output}")
        return outcome

    def _installing(self, note_unmet: bool) -> tuple[Command, str]:
        """The command that installs, and the Python that then has the set."""
        environment, where = self.environment, self.environment.builder.where
        folders = dict.fromkeys(path.resolve().parent for path in self._wheels.paths)
        mounts = {folder: Mount(f"wheels-{number}", folder) for number, folder in enumerate(folders)}
        digests = {subject.report.path: subject.report.sha256 for subject in self._wheels.subjects}
        lines = []
        for path in self._wheels.paths:
            url = Path(where(mounts[path.resolve().parent], path.name)).as_uri()
            digest = digests.get(path) or file_digest(path)
            lines.append(f"{split_wheel_name(path.name).project} @ {url} --hash=sha256:{digest}\n")
        (self.folder / "requirements.txt").write_text("".join(lines))
        venv = None if environment.builder.is_disposable else self.where("environment")
        spec = {
            "options": [*EXACT_INSTALL, "-r", self.where("requirements.txt")],
            "pip": self._pip,
            "environment": venv,
            "before": self.where("before.txt") if note_unmet else None,
            "installed": self.where("installed"),
        }
        (self.folder / "install.json").write_text(json.dumps(spec))
        command = environment.untouched_command(
            *environment.script("install"), self.where("install.json"), work=self._work
        )
        command = command.adding(self._tools, *mounts.values(), env={"PYTHONDONTWRITEBYTECODE": "1"})
        if venv is None:
            return command, environment.facts.executable
        return command.adding(prepend={"PATH": [f"{venv}/bin"]}), f"{venv}/bin/python"

    def _describe(self, subject: Subject) -> dict[str, object]:
        name = subject.report.name
        described = {"name": name, "version": subject.report.version, "unused": list(map(glob.escape, subject.skipped))}
        if subject.smoke is not None:
            (self.folder / f"{name}.smoke.py").write_bytes(subject.smoke)
            described["smoke"] = self.where(f"{name}.smoke.py")
        return {**described, "lenient": False}


@contextmanager
def running(environment: Environment, wheels: WheelSet) -> Iterator[Runner]:
    with environment.scratch() as work:
        yield Runner(environment, wheels, work)


def staying_in(tree: Path, environment: Environment, wheels: WheelSet) -> Runner:
    """With copies of the wheels, for `shelf shell`."""
    folder = tree / _WHEELS
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    copies = {path: Path(shutil.copyfile(path, folder / path.name)) for path in wheels.paths}
    subjects = []
    for subject in wheels.subjects:
        subjects.append(replace(subject, report=replace(subject.report, path=copies[subject.report.path])))
    kept = WheelSet(subjects, [copies[path] for path in wheels.others])
    return Runner(environment, kept, Mount("work", tree, writable=True))
