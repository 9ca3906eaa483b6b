"""A plan: the cells of a request, and the order of their builds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from shelf.building.plan.cell import Cell, in_build_order
from shelf.building.plan.request import Request
from shelf.building.plan.resolver import Planned, Resolver, is_selected
from shelf.config.settings import Settings
from shelf.sources.cache import SourceCache
from shelf.support.groups import grouped
from shelf.support.names import python_minor
from shelf.toolchains.environments import Environments
from shelf_index.errors import UsageError, did_you_mean
from shelf_index.notify import Notify

Build = list[Cell]  # the cells that share one compile


@dataclass(frozen=True)
class Plan:
    request: Request
    cells: list[Cell]  # each after its siblings

    @cached_property
    def builds(self) -> list[Build]:
        """Each comes after those that it waits for."""
        builds = grouped(self.cells, lambda cell: cell.key)
        for build in builds:
            # The oldest Python compiles, since its abi3 wheel serves the later ones.
            build.sort(key=lambda cell: python_minor(cell.environment.facts.python))
        return sorted(builds, key=lambda build: max(cell.depth for cell in build))

    def waits_for(self, cells: Build) -> list[Build]:
        """The builds that must have ended, well or not, before this one starts. Reused ones are among them."""
        siblings: set[str] = set()
        for cell in cells:
            siblings.update(sibling.id for sibling in cell.all_siblings)
        return [build for build in self.builds if siblings.intersection(cell.id for cell in build)]


def make_plan(
    settings: Settings,
    request: Request,
    sources: SourceCache,
    environments: Environments,
    notify: Notify,
    only: Sequence[str] = (),
    planned: Mapping[str, Planned] | None = None,
) -> Plan:
    """The siblings of the wanted cells are always in it, also those that only the toolchain's set names."""
    request = request.with_digest(sources)
    resolver = Resolver(settings, request, sources, environments, notify, only, planned)
    cells = resolver.requested()
    resolver.warn_about(cells)
    wanted = select([cell.id for cell in cells], only)
    return Plan(request, in_build_order(cell for cell in cells if cell.id in wanted))


def select(ids: Sequence[str], patterns: Sequence[str]) -> set[str]:
    """The cells that any of the ids or globs name; all, if there are none."""
    for pattern in patterns:
        if not any(is_selected(cell, [pattern]) for cell in ids):
            raise UsageError(f"the plan has no cell {pattern}", did_you_mean(pattern, ids))
    return {cell for cell in ids if is_selected(cell, patterns)}
