"""A plan as JSON. Another machine builds exactly what it says, or refuses."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from shelf.building.plan.cell import Cell, in_build_order
from shelf.building.plan.key import differences
from shelf.building.plan.planning import Plan, select
from shelf.building.plan.request import Request, parse_env
from shelf.building.plan.resolver import Planned, Resolver
from shelf.building.results import Decision
from shelf.config.settings import Settings
from shelf.sources.cache import SourceCache
from shelf.support.files import read_text
from shelf.support.secrets import is_secret, redact, secrets_in
from shelf.toolchains.environments import Environments
from shelf.wheels.record import SourceRecord
from shelf_index.errors import Refused, UsageError
from shelf_index.notify import Notify


class SavedCell(Decision):
    id: str
    recipe: str  # a name or a folder
    toolchain: str
    arch: str
    python: str
    key: str
    rebuild: str = ""
    source: SourceRecord
    inputs: dict[str, str]
    after: list[str] = Field(default_factory=list)  # the ids of its siblings


class SavedPlan(BaseModel):
    format: Literal[1] = 1
    request: Request
    secret_env: list[str] = []  # --env variables whose values the builder takes from its own environment
    cells: list[SavedCell]
    context: list[SavedCell] = []  # the run's other cells, which are left to other builders

    @property
    def planned(self) -> dict[str, Planned]:
        return {cell.id: Planned(cell.source, cell.rebuild) for cell in (*self.context, *self.cells)}

    def require_same(self, cells: Sequence[Cell]) -> None:
        """Of these cells, those that it knows must have its keys."""
        known = {cell.id: cell for cell in (*self.context, *self.cells)}
        for cell in cells:
            if cell.id in known and cell.key != known[cell.id].key:
                changes = "; ".join(differences(known[cell.id].inputs, cell.inputs))
                raise Refused(
                    f"{cell.id} differs here from its plan: {changes}",
                    "Plan again, with the same recipes and toolchain as the builder",
                )


def save(plan: Plan, decisions: Mapping[str, Decision], root: Path, only: Sequence[Cell] | None = None) -> SavedPlan:
    """With `only`, its builder takes on just those cells, and counts on others to have built their siblings."""
    request = plan.request
    wanted = {cell.id for cell in only or plan.cells}
    cells, context = [], []
    for cell in plan.cells:
        saved = _saved_cell(cell, decisions[cell.id], root)
        if cell.id in wanted:
            cells.append(saved)
        else:
            context.append(saved)

    env, secret_env = {}, []
    for name, value in request.env.items():
        if is_secret(name, value):
            secret_env.append(name)
        else:
            env[name] = value
    portable: dict[str, Any] = {"env": env, "recipes": [_portable(typed, root) for typed in request.recipes]}
    if request.source:
        portable["source"] = _portable(_without_login(request.source), root)
    return SavedPlan(request=request.model_copy(update=portable), secret_env=secret_env, cells=cells, context=context)


def _saved_cell(cell: Cell, decision: Decision, root: Path) -> SavedCell:
    return SavedCell(
        id=cell.id,
        status=decision.status,
        reason=decision.reason,
        estimate=decision.estimate,
        recipe=_portable(cell.typed, root),
        toolchain=cell.environment.toolchain,
        arch=cell.environment.arch,
        python=cell.environment.facts.python,
        key=cell.key,
        rebuild=cell.rebuild,
        source=cell.source,
        inputs=cell.inputs,
        after=[sibling.id for sibling in cell.siblings],
    )


def read(path: Path) -> SavedPlan:
    hint = "Make one with `shelf plan ... --save FILE`, by this version of shelf"
    try:
        return SavedPlan.model_validate_json(read_text(path))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", hint) from None
    except UnicodeError:
        raise UsageError(f"{path} is not a plan: it is not UTF-8 or UTF-16 text", hint) from None
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        raise UsageError(f"{path} is not a plan: {field} {problem['msg']}", hint) from None


def restore(settings: Settings, saved: SavedPlan, only: Sequence[str], sources: SourceCache, notify: Notify) -> Plan:
    wanted = select([cell.id for cell in saved.cells], only)
    request = _local_request(saved, settings.root)
    resolver = Resolver(settings, request, sources, Environments(settings, notify), notify, planned=saved.planned)

    chosen = []
    for each in saved.cells:
        if each.id in wanted:
            choice = resolver.recipes.load(_local(each.recipe, settings.root), each.toolchain, each.arch)
            chosen.append(resolver.cell(choice, resolver.environments.open(each.toolchain, each.arch, each.python)))
    saved.require_same(in_build_order(chosen))
    left_to_others = {cell.id for cell in saved.context}
    cells = [cell for cell in in_build_order(chosen) if cell.id not in left_to_others]
    resolver.warn_about(cells)
    return Plan(request, cells)


def _local_request(saved: SavedPlan, root: Path) -> Request:
    request = saved.request
    local: dict[str, Any] = {
        "env": request.env | parse_env(saved.secret_env),
        "recipes": [_local(typed, root) for typed in request.recipes],
    }
    if request.source:
        local["source"] = _local(request.source, root)
    return request.model_copy(update=local)


def _without_login(source: str) -> str:
    """A builder that needs the login has its own in netrc, or finds the file in the cache by its digest."""
    address, mark, fragment = redact(source).partition("#")
    if secrets_in(address):
        address = address.partition("?")[0]
    return address + mark + fragment


def _portable(typed: str, root: Path) -> str:
    """Another machine has the project in another folder."""
    return f"./{Path(typed).relative_to(root)}" if Path(typed).is_relative_to(root) else typed


def _local(saved: str, root: Path) -> str:
    return str(root / saved) if saved.startswith("./") else saved
