"""The pages themselves. Each is a pure function of the state, and shows what shelf_index.accounts says."""

import base64
import hashlib
import heapq
import shlex
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import msgspec
from jinja2 import Environment
from msgspec.structs import replace

from shelf_index.accounts import changes, inputs, wording
from shelf_index.accounts.files import OUTCOMES, FileAccount, asset_standings, pythons_of, wheel_standings
from shelf_index.accounts.results import results_of
from shelf_index.accounts.soundness import VERDICTS, Soundness, judge_of, soundness_as_released, soundness_of
from shelf_index.pages.locks import EXACT_INSTALL
from shelf_index.pages.simple import blob_path
from shelf_index.pages.source import Source
from shelf_index.people import commands
from shelf_index.state.channel_state import ChannelState, in_order
from shelf_index.state.evidence import TITLES, suite_lines
from shelf_index.state.generations import project_path
from shelf_index.state.records import Release
from shelf_index.templates import environment

FRONT_PAGE = "index.html"
# Every publish renders its channel's and its project's page, so those must not grow with the channel.
MOST_ROWS = 50  # of releases, of a project's builds, of assets, or of an alias's history
MOST_PROJECTS = 50
MOST_BUILDS = 2000  # that a project's page names at all

_ON_FRONT_PAGE = 5
_TEMPLATES = Path(__file__).with_name("templates")


def front_page(states: Iterable[ChannelState]) -> bytes:
    """Written only when a release or an alias changes. Each channel's news keeps its marks current."""
    channels = sorted((state for state in states if state.generation), key=lambda state: state.name)
    listed = [(state, _judged(state, _ON_FRONT_PAGE)) for state in channels]
    return _render("front.html", channels=listed, kept=None, generation=sum(map(_names_generation, channels)))


def page_of(
    source: Source, state: ChannelState, name: str, base_url: str | None = None, *, needs_token: bool = False
) -> bytes:
    """The page of a channel, release or alias. A server gives its own `base_url`, and gets a page that is of today."""
    release = source.release(name, state)
    if release is None:
        return _channel_page(source.with_terms(state), base_url, needs_token)
    return _release_page(source, state, name, release, base_url, needs_token)


def _release_page(
    source: Source, state: ChannelState, name: str, release: Release, base_url: str | None, needs_token: bool
) -> bytes:
    """A stored one shows its wheels as they were, so that no yank rewrites it. The channel's news has the rest."""
    is_live = base_url is not None
    alias = state.aliases.get(name)
    if alias:
        alias = replace(alias, history=alias.history[-MOST_ROWS:])
    return _render(
        "release.html",
        base=base_url or release.base_url,
        needs_token=needs_token,
        name=name,
        channel=state.name,
        release=release,
        is_live=is_live,
        soundness=soundness_of(state, release) if is_live else soundness_as_released(state, release),
        wheels=list(map(state.up_to_date, release.wheels)) if is_live else release.wheels,
        alias=alias,
        comparison=source.changes(state, release.tag),
        generation=alias.generation if alias else release.generation,
        kept=_kept(alias or state.releases[release.tag]),
    )


def _channel_page(state: ChannelState, base_url: str | None, needs_token: bool) -> bytes:
    projects = [name for name, project in state.projects.items() if project.wheels]
    latest = heapq.nlargest(MOST_PROJECTS, projects, key=lambda name: (state.projects[name].generation, name))
    wheels = [wheel for project in sorted(latest) for wheel in state.current_of(project)]
    assets = sorted(asset_standings(state), key=lambda pair: pair[1] != "current")
    built = {asset.sha256 for asset, _ in assets}
    for entry in reversed(state.released.values()):
        if entry.kind == "asset" and entry.sha256 not in built:
            assets.append((entry, "only in releases"))
    return _render(
        "channel.html",
        base=base_url,
        needs_token=needs_token,
        state=state,
        channel=state.name,
        judged=_judged(state, MOST_ROWS),
        wheels=wheels,
        assets=assets[:MOST_ROWS],
        asset_count=len(assets),
        other_projects=sorted(state.project_names - {wheel.project for wheel in wheels}),
        generation=state.generation,
        kept=_kept([*wheels, *state.current_assets()]),
    )


def project_page(state: ChannelState, project: str) -> bytes | None:
    generation = state.other_pages.get(project_path(project), 0)
    if not generation and project not in state.project_names:
        return None
    builds = wheel_standings(state, [project] if project in state.projects else [])
    listed = {wheel.sha256 for wheel, _ in builds}
    for entry in reversed(state.released.values()):
        if entry.project == project and entry.sha256 not in listed:
            builds.append((entry, "dependency" if entry.kind == "dependency" else "only in releases"))
    return _render(
        "project.html",
        channel=state.name,
        project=project,
        builds=builds[:MOST_ROWS],
        earlier=builds[MOST_ROWS:MOST_BUILDS],
        left_out=max(len(builds) - MOST_BUILDS, 0),
        generation=generation,
        kept=None,
    )


def file_page(state: ChannelState, account: FileAccount) -> bytes:
    entry = account.entry
    return _render(
        "file.html",
        channel=state.name,
        entry=entry,
        origin=account.origin,
        generation=state.file_pages.get(entry.short_digest, 0),
        kept=_kept(replace(entry, serial=1, collecting=False, replaced=False)),
    )


def _judged(state: ChannelState, most: int) -> dict[str, Soundness]:
    """The highest releases, and those that were named by hand. Highest first."""
    named = {alias.tag for alias in state.aliases.values() if not alias.follows}
    judge = judge_of(state)
    tags = in_order({*state.tags[-most:], *sorted(named)[-most:]})
    return {tag: judge.soundness(state.releases[tag]) for tag in reversed(tags)}


def _kept(record: object) -> str:
    """From this, `fsck --fix` rebuilds a lost state."""
    return msgspec.json.encode(record).decode()


def _names_generation(state: ChannelState) -> int:
    generations = [release.generation for release in state.releases.values()]
    return max([1, *generations, *(alias.generation for alias in state.aliases.values())])


def _render(template: str, **values: object) -> bytes:
    return _templates().get_template(template).render(values).encode()


def _script(*filenames: str) -> dict[str, str]:
    """Each page carries its own copy, so that it works with the data of its own time."""
    wordings = {
        "verdicts": VERDICTS,
        "titles": TITLES,
        "remarks": changes.REMARKS,
        "mostNamed": changes.MOST_NAMED,
        "outcomes": OUTCOMES,
        "hidden": inputs.HIDDEN,
        "none": wording.NONE,
    }
    text = f"const words = {msgspec.json.encode(wordings).decode()};\n"
    text += "".join((_TEMPLATES / filename).read_text("utf-8") for filename in filenames)
    return {"text": text, "digest": base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}


@cache
def _templates() -> Environment:
    templates = environment(_TEMPLATES)
    templates.globals |= {
        "style": (_TEMPLATES / "page.css").read_text("utf-8"),
        "script": _script("page.js", "news.js"),
        "comparing_script": _script("page.js", "news.js", "compare.js"),
        "blob_path": blob_path,
        "results_of": results_of,
        "suite_lines": suite_lines,
        "titles": TITLES,
        "verdicts": VERDICTS,
        "exact_install": " ".join(EXACT_INSTALL),
        "pins": commands.pins,
        "netrc_line": commands.netrc_line,
    }
    templates.filters |= {"pythons": pythons_of, "quoted": shlex.quote, "in_full": wording.in_full}
    return templates
