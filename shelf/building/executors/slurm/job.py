"""One job, as the login node sees it: submitted or found queued, followed, and submitted again if it is killed."""

import shutil
from collections.abc import Mapping, Sequence

from pydantic import TypeAdapter

from shelf.building.compile.failures import continuing_command
from shelf.building.executors.slurm.cluster import Queued, cancel
from shelf.building.executors.slurm.submission import submit
from shelf.building.executors.slurm.worker import EVENTS, ORDER, Order, shard_counts
from shelf.building.plan.cell import Cell
from shelf.building.results import CellResult, Failure, Report, failed
from shelf.building.run import Run
from shelf.support.cache import Kind
from shelf.support.files import write_whole
from shelf.support.hashing import digest_of
from shelf.toolchains import diagnosis as kinds
from shelf.toolchains.log import log_path
from shelf.toolchains.steps import Step

Options = Mapping[str, str]

TRIES = 3
_EVENT: TypeAdapter[Step | CellResult] = TypeAdapter(Step | CellResult)


class Job:
    def __init__(
        self, run: Run, cells: list[Cell], order: Order, options: Options, report: Report, for_shards: Options | None
    ) -> None:
        """With `for_shards`, an array of shards with those options runs first."""
        self.cells = cells
        self._cell_ids = [cell.id for cell in cells]
        self.id = ""
        self.results: dict[str, CellResult] = {}
        self._run = run
        self._order = order
        self._options = options
        self._report = report
        builds = [(cell.id, cell.key, bool(cell.rebuild)) for cell in cells]
        identity = [order.store, order.run_gpu_tests, run.plan.request.publish, builds]
        self._comment = f"shelf-{digest_of(identity)[:20]}"
        self._folder = run.settings.cache.folder(Kind.SLURM) / self._comment
        self._tries = self._read_to = 0
        self._phase = "resolve"
        self._was_ended = False
        self._for_shards = for_shards
        self._array = ""
        self._units_done = 0  # when it was last submitted

    @property
    def done(self) -> bool:
        return len(self.results) == len(self.cells)

    @property
    def is_test(self) -> bool:
        return self._order.run_gpu_tests

    @property
    def ids(self) -> list[str]:
        return [each for each in (self._array, self.id) if each]

    def queued_in(self, queue: Mapping[str, Queued]) -> Queued | None:
        """The same job, from a run that was cut off."""
        ours = (job for job in queue.values() if job.comment == self._comment and not job.ended)
        return next((job for job in ours if "_" not in job.id), None)

    def start(self, queue: Mapping[str, Queued], after: Sequence[str] = ()) -> None:
        if running := self.queued_in(queue):
            self.id, self._tries = running.id, 1
            self._show(f"job {self.id}, submitted earlier")
        else:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._submit(after)

    def follow(self, queue: Mapping[str, Queued]) -> None:
        """Call it with a listing that was taken after the job was submitted."""
        self._read_events()
        job = queue.get(self.id)
        if self.done:
            return
        if job and not job.ended:
            if job.state == "PENDING" and (counts := shard_counts(self._folder)):
                done, total = map(sum, zip(*counts, strict=True))
                detail = f"[{done}/{total}] in {len(counts)} shards"
                self._report(Step(cells=self._cell_ids, phase="compile", detail=detail))
            elif job.state == "PENDING":
                self._show(f"job {self.id}" + ("" if job.reason == "None" else f": {job.reason}"))
        elif not self._was_ended:
            self._was_ended = True  # a shared file system may still be passing on its last lines
        elif self._has_advanced():
            self._tries = 0
            self._submit(())
        elif job and job.state in ("TIMEOUT", "DEADLINE"):
            self._fail(
                kinds.TIME_LIMIT, "reached its time limit", "Raise `time` under [slurm]; what was compiled is cached"
            )
        elif self._tries < TRIES:
            self._submit(())
        elif job and job.state == "OUT_OF_MEMORY":
            self._fail(kinds.OUT_OF_MEMORY, "ran out of memory", "Raise `memory` under [slurm], or memory_per_job")
        else:
            self._fail(kinds.OTHER, f"was the last of {TRIES} that died", f"Slurm's own output is in {self._folder}")

    def _has_advanced(self) -> bool:
        """Whether its shards got further than in the round before, so that another round is worth it."""
        before, self._units_done = self._units_done, sum(done for done, _ in shard_counts(self._folder))
        return self._units_done > before

    def _submit(self, after: Sequence[str]) -> None:
        write_whole(self._folder / ORDER, self._order.model_dump_json())
        name, shards = ("test:" if self.is_test else "") + self.cells[0].id, self._run.plan.request.shards
        try:
            if self._for_shards and shards:
                self._array = submit(self._folder, f"shard:{name}", self._for_shards, after, shards)
                after = [self._array]
            self.id = submit(self._folder, name, self._options, after)
        except RuntimeError as error:
            cancel([self._array] if self._array else [])
            self._fail(kinds.OTHER, f"was refused by Slurm: {error}", "Check [slurm] in shelf.toml, and your limits")
            return
        self._tries += 1
        self._was_ended = False
        self._show(f"job {self.id}" + (f", try {self._tries} of {TRIES}" if self._tries > 1 else ""))

    def _read_events(self) -> None:
        try:
            with (self._folder / EVENTS).open("rb") as events:
                events.seek(self._read_to)
                lines = [line for line in events if line.endswith(b"\n")]
        except FileNotFoundError:
            return
        self._read_to += sum(map(len, lines))
        for line in lines:
            try:
                event = _EVENT.validate_json(line)
            except ValueError:  # cut short by a killed job
                continue
            if isinstance(event, CellResult):
                self.results[event.id] = event
            else:
                self._phase = event.phase
                self._report(event)

    def _show(self, detail: str) -> None:
        detail += ", to test on a GPU" if self.is_test else ""
        self._report(Step(cells=self._cell_ids, phase="queued", detail=detail))

    def _fail(self, kind: str, what: str, hint: str) -> None:
        log = log_path(self._run.settings.cache, self.cells[0].id)
        for cell in self.cells:
            command = continuing_command(self._run.plan.request, cell)
            failure = Failure(
                phase=self._phase,
                kind=kind,
                message=f"{f'job {self.id}' if self.id else 'the job'} {what}",
                hint=hint,
                command=command,
            )
            self.results.setdefault(cell.id, failed(cell.id, cell.environment.channel, cell.key, failure, log))
