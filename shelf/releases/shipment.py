"""What `shelf ship` is asked for: a toolchain's declared set, planned, with all that can be said before a compile."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shelf.building.plan.cell import Cell
from shelf.building.plan.planning import make_plan
from shelf.building.plan.request import Request
from shelf.building.plan.saved import SavedPlan
from shelf.building.reuse.builds import Stored
from shelf.building.reuse.cache import BuildCache
from shelf.building.run import Run
from shelf.channels.names import parse_name
from shelf.channels.payloads import Contents, Yanked
from shelf.config.catalog import load_recipe
from shelf.config.choices import toolchain_with_set
from shelf.config.settings import Settings
from shelf.evidence.attempts import matching_gpus
from shelf.gpu import Gpu
from shelf.releases import gate, installers
from shelf.releases.culprits import suspicion_of
from shelf.releases.includes import Included, Includer
from shelf.releases.selection import one_for_each_python
from shelf.releases.waivers import Waivers, names_of
from shelf.signing.releases import proof_of_release
from shelf.signing.trust import require_key
from shelf.sources.cache import SourceCache
from shelf.toolchains.environment import Environment
from shelf.toolchains.environments import Environments
from shelf_index.channel import Channel, Entry
from shelf_index.errors import Conflict, Refused, ShelfError, UsageError
from shelf_index.names import is_tag, next_revision
from shelf_index.notify import Notify
from shelf_index.state.records import Release


@dataclass(frozen=True)
class Order:
    version: str
    toolchain: str | None
    archs: Sequence[str]
    pythons: Sequence[str]
    note: str = ""
    waivers: Waivers = field(default_factory=Waivers)
    offline: bool = False
    saved: SavedPlan | None = None  # whose wheels are taken as they are


@dataclass(frozen=True)
class Part:
    """The set for one arch."""

    tag: str
    channel: Channel
    environments: list[Environment]
    cells: list[Cell]
    included: Included
    existing: Release | None


@dataclass(frozen=True)
class Shipment:
    order: Order
    run: Run
    parts: list[Part]


def plan_shipment(settings: Settings, order: Order, base: Request, scratch: Path, notify: Notify) -> Shipment:
    """`base` has the flags that go to the build."""
    saved = order.saved
    name = toolchain_with_set(settings, order.toolchain or (saved.request.toolchain if saved else None))
    toolchain = settings.toolchain(name)
    archs = list(order.archs or toolchain.archs)
    if not archs:
        raise UsageError(
            f"toolchain {name} names no archs", f'Add archs = ["gfx950"] under [toolchain.{name}], or pass --arch'
        )
    tags = {arch: _tag(f"{name}-{arch}", order.version) for arch in archs}
    recipes = settings.declared_recipes(name)
    for typed in recipes:
        load_recipe(typed, settings)

    choice = {"toolchain": name, "archs": archs, "pythons": list(order.pythons), "every_python": True}
    request = base.model_copy(update={**choice, "recipes": recipes, "only_suitable": True})
    sources, opener = SourceCache(settings.cache, order.offline), Environments(settings, notify)
    if saved:
        plan = make_plan(settings, _as_planned(request, saved.request), sources, opener, notify, planned=saved.planned)
        saved.require_same(plan.cells)
    else:
        plan = make_plan(settings, request, sources, opener, notify)
    run, parts, released = Run(settings, sources, plan), [], []
    for arch, tag in tags.items():
        channel = Channel(run.store, f"{name}-{arch}", notify)
        channel.read()
        channel.require_whole()
        environments = opener.open_each(name, arch, order.pythons or opener.pythons(name, arch))
        cells = [cell for cell in plan.cells if cell.environment.arch == arch]
        existing = channel.taken(tag)
        if existing:
            proof_of_release(channel, existing)
        released += [entry.sha256 for entry in existing.files] if existing else []
        includer = Includer(settings, channel, existing, scratch / arch, order.offline, notify)
        included = includer.gather(
            environments, [cell.recipe.project for cell in cells if not cell.recipe.output.assets]
        )
        if not cells and not included.uploads:
            raise UsageError(f"the set of {name} holds nothing for {arch}", "Leave that arch out, with --arch")
        parts.append(Part(tag, channel, environments, cells, included, existing))
    names = [name for cell in plan.cells for name in (cell.recipe.name, cell.recipe.project)]
    order.waivers.require_among(names + names_of(upload.entry for part in parts for upload in part.included.uploads))
    return Shipment(order, run.with_request(released=released), parts)


def _as_planned(request: Request, planned: Request) -> Request:
    if not planned.publish or planned.is_trial:
        raise UsageError("the plan is for a trial, and a release holds none", "Plan the recipes as they are written")
    shared = {"id": planned.id, "stamp": planned.stamp, "shards": request.shards or planned.shards}
    for flag in ("accept_loss", "upgrade_requirements"):
        shared[flag] = getattr(request, flag) or getattr(planned, flag)
    return request.model_copy(update=shared)


def obstacles(shipment: Shipment, gpus: Sequence[Gpu], cluster_archs: Sequence[str] = ()) -> list[ShelfError]:
    """What is bound to stop it. `cluster_archs` are those for which a job can get a GPU."""
    found: list[ShelfError] = []
    try:
        require_key(shipment.run.store, "ship")
    except ShelfError as error:
        found.append(error)
    cache = shipment.run.build_cache()
    for part in shipment.parts:
        stored = {cell.id: _stored(cache, cell) for cell in part.cells}
        found += [Yanked(part.channel.name, wheel) for wheel in map(cache.yanked, part.cells) if wheel]
        if part.existing:
            found += _tag_conflict(part, part.existing, stored)
            continue
        environment, waivers = part.environments[0], shipment.order.waivers
        has_gpu = bool(matching_gpus(gpus, environment.arch)) or environment.arch in cluster_archs
        if findings := _early_findings(part, cache, waivers, has_gpu):
            found.append(gate.refusal(f"{part.tag} cannot be released", findings))
        if waivers.untested is None and not has_gpu:
            found += _lacks_gpu(part, stored)
        elif waivers.untested is None and (reason := environment.builder.toolchain.cannot_load):
            found += _lacks_gpu(part, stored, f"its toolchain can run none: {reason}")
    return found


def _early_findings(part: Part, cache: BuildCache, waivers: Waivers, has_gpu: bool) -> list[str]:
    """The gate's, about the wheels whose code is certain already: the included ones, and those that need no build."""
    reused, findings = [], []
    for cell in part.cells:
        earlier = cache.find(cell)
        if not isinstance(earlier, Stored) or earlier.assets or earlier.channel.name != part.channel.name:
            continue
        reused.append(earlier.entry)
        runs_again = has_gpu or (cell.recipe.test.pytest and not cell.recipe.test.gpu)
        if earlier.serves(cell) and not runs_again:
            findings += gate.failures([earlier.entry], cell.environment.place, waivers.failed)[0]
    wheels = one_for_each_python([*reused, *(upload.entry for upload in part.included.uploads)], ())
    contents = Contents(part.channel, part.included.uploads)
    findings += gate.yanked(contents, wheels)
    findings += gate.mixed_builds(wheels)
    findings += gate.twin_pythons(wheels)
    findings += installers.outranking([wheel for wheel in wheels if wheel not in reused])  # a stamp can still change
    findings += installers.clashes(contents, wheels)
    return findings + suspicion_of(contents, wheels, waivers.sound).findings


def _tag(channel: str, version: str) -> str:
    text = version.strip().lower()
    tag = f"{channel}-v{text.removeprefix('v')}"
    if not is_tag(tag) or not text.removeprefix("v")[:1].isdigit():
        raise UsageError(
            f"{version!r} is not a version", "Write one like v0.5.18 or v0.5.18-r2, with no toolchain or arch"
        )
    return parse_name(tag)


def _stored(cache: BuildCache, cell: Cell) -> list[Entry] | None:
    """The files that a run would take as they are, or expects to confirm."""
    earlier = cache.candidate(cell)
    if isinstance(earlier, Stored) and earlier.entry.usable and earlier.serves(cell):
        return list(earlier.files)
    return None


def _tag_conflict(part: Part, existing: Release, stored: dict[str, list[Entry] | None]) -> list[ShelfError]:
    files = [
        *(entry for entries in stored.values() for entry in entries or ()),
        *(u.entry for u in part.included.uploads),
    ]
    content = {(entry.filename, entry.sha256) for entry in files}
    differing = [f"{cell} would be built" for cell, entries in stored.items() if entries is None]
    differing = differing or [f"it differs in {filename}" for filename, _ in sorted(content ^ existing.content)]
    if not differing:
        return []
    later = next_revision(part.tag, part.channel.read().releases).removeprefix(f"{part.channel.name}-")
    message = f"{part.tag} exists with other content; {'; '.join(dict.fromkeys(differing))}"
    return [Conflict(message, f"A release never changes: shelf ship {later}")]


def _lacks_gpu(part: Part, stored: dict[str, list[Entry] | None], why: str = "") -> list[ShelfError]:
    waiting = []
    for cell in part.cells:
        suite, entries = cell.recipe.test, stored[cell.id]
        needs_gpu = cell.checks["has_gpu_test"] or (suite.pytest and (suite.gpu or why))
        if needs_gpu and (entries is None or any(gate.not_run(entries, cell.environment.place))):
            waiting.append(cell.recipe.name)
    if not waiting:
        return []
    why = why or f"there is no {part.environments[0].arch} GPU to run them on"
    message = f"{part.tag} needs the tests of {', '.join(dict.fromkeys(waiting))} to pass, and {why}"
    return [
        Refused(
            message,
            "Ship where there is one; or `shelf build` here and `shelf test` there; or pass --allow-untested REASON",
        )
    ]
