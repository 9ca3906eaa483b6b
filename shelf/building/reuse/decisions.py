"""Says what awaits each cell, and why."""

import logging

from shelf.building.plan.cell import Cell
from shelf.building.plan.key import differences
from shelf.building.plan.planning import Plan
from shelf.building.results import Decision
from shelf.building.reuse.builds import Compiled, Stored
from shelf.building.reuse.cache import BuildCache, Earlier
from shelf.wheels.record import BuildRecord

logger = logging.getLogger(__name__)

_CHECKS = {
    "expect": "[expect]",
    "runtime_env": "[runtime]",
    "smoke": "smoke.py",
    "suite": "[test]",
    "suite_source": "[test.source]",
}


def decide(plan: Plan, cache: BuildCache) -> dict[str, Decision]:
    """By cell id."""
    decisions = {}
    for first, *others in plan.builds:
        decisions[first.id] = _decision(first, cache)
        for cell in others:
            decision = _decision(cell, cache)
            if "reuse" not in (decision.status, decisions[first.id].status):
                decision = Decision(status=decision.status, reason=f"shares the build of {first.id}")
            decisions[cell.id] = decision
    for cell_id, decision in decisions.items():
        logger.debug("%s: %s (%s)", cell_id, decision.status, decision.reason)
    return decisions


def _decision(cell: Cell, cache: BuildCache) -> Decision:
    cell.checks  # noqa: B018  # reads smoke.py now, so a slip in it stops the run before the compile
    if found := cache.find(cell):
        return Decision(status="reuse", reason=_why_reused(cell, found))
    earlier, latest = cache.candidate(cell), cache.latest(cell)
    estimate = latest.usage if latest else None
    if yanked := cache.yanked(cell):
        return Decision(status="build", reason=f"it will be refused: the same inputs gave the yanked {yanked.filename}")
    if cell.rebuild:
        return Decision(status="build", reason="--rebuild", estimate=estimate)
    if isinstance(earlier, Stored) and earlier.entry.yanked is not None:
        return Decision(status="build", reason="its wheel was yanked", estimate=estimate)
    if isinstance(earlier, Stored):
        return Decision(status="confirm", reason=cache.doubt(cell, earlier), estimate=estimate)
    return Decision(status="build", reason=cache.why_unsigned(cell) or _why_built(cell, latest), estimate=estimate)


def _why_reused(cell: Cell, found: Earlier) -> str:
    if isinstance(found, Compiled):
        return "compiled here earlier, and not yet published"
    if found.serves(cell):
        return found.entry.filename
    if found.channel.name != cell.environment.channel:
        return f"the same build is in {found.channel.name}"
    changed = [title for name, title in _CHECKS.items() if getattr(found.record, name) != cell.checks[name]]
    return f"checked and stamped again: {', '.join(changed) or '[repair]'} changed"


def _why_built(cell: Cell, latest: BuildRecord | None) -> str:
    if latest is None:
        return f"not yet in {cell.environment.channel}"
    if "python" in cell.recipe.varies and latest.python != cell.environment.facts.python:
        return f"not yet built for {cell.environment.facts.python}"
    return "; ".join(differences(latest.inputs, cell.inputs)) or "its wheel was collected"
