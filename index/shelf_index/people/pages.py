"""The front page, and the page of a channel, release or alias. Each is a pure function of the state."""

import base64
import hashlib
import heapq
import json
import logging
import shlex
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import msgspec
from jinja2 import Environment
from msgspec.structs import replace

from shelf_index.errors import StoreError
from shelf_index.names import parse_tag
from shelf_index.pages.locks import EXACT_INSTALL
from shelf_index.pages.simple import blob_path
from shelf_index.pages.source import Source
from shelf_index.people import facts
from shelf_index.state.channel_state import ChannelState
from shelf_index.state.evidence import TITLES, suite_lines
from shelf_index.state.verdict import check_summary, untested, waivers
from shelf_index.templates import environment

logger = logging.getLogger(__name__)

FRONT_PAGE = "index.html"
NEWS = "news.js"
MOST_ROWS = 50  # of releases, or of an alias's history
MOST_PROJECTS = 50  # every publish renders the channel's page, so it must not grow with the channel

_TEMPLATES = Path(__file__).with_name("templates")


def front_page(states: Iterable[ChannelState]) -> bytes:
    """Shows only what changes with releases and aliases, so that publishing a wheel leaves it alone."""
    channels = sorted((state for state in states if state.generation), key=lambda state: state.name)
    return _render("front.html", channels=channels, kept=None, generation=sum(map(_names_generation, channels)))


def page_of(
    source: Source, state: ChannelState, name: str, base_url: str | None = None, *, needs_token: bool = False
) -> bytes:
    """`base_url` replaces the address that a release recorded. A channel records none: the browser fills in its own.

    A release's page shows its wheels as they were, so that no yank rewrites it. NEWS and the file pages have the rest.
    """
    release = source.release(name, state)
    if release is None:
        return _channel_page(state, base_url, needs_token)
    alias = state.aliases.get(name)
    tag_before = facts.tag_before(state, release.tag)
    before = source.release(tag_before, state) if tag_before else None
    if alias:
        alias = replace(alias, history=alias.history[-MOST_ROWS:])
    return _render(
        "release.html",
        name=name,
        channel=parse_tag(release.tag).channel,
        release=release,
        verdict=check_summary(release),
        untested=untested(release.wheels, release.image),
        waivers=waivers(release),
        alias=alias,
        needs_token=needs_token,
        base=base_url or release.base_url,
        before=before,
        changes=facts.changes(before, release) if before else [],
        generation=alias.generation if alias else release.generation,
        kept=_kept(alias or state.releases[release.tag]),
    )


def file_page(source: Source, state: ChannelState, short_digest: str) -> bytes | None:
    """None for a file that has been collected, whose last page stays."""
    entry = state.by_short_digest.get(short_digest)
    if entry is None or short_digest not in state.file_pages:
        return None
    try:
        record = source.build_record(entry) or {}
    except StoreError as error:
        logger.warning("the page of %s lacks its build record: %s", entry.filename, error.message)
        record = {}
    return _render(
        "file.html",
        channel=state.name,
        entry=entry,
        provenance=facts.provenance(entry, record),
        generation=state.file_pages[short_digest],
        kept=_kept(replace(entry, serial=1, collecting=False, replaced=False)),
    )


def news_script(state: ChannelState) -> bytes:
    """A script, since a page that is opened from a folder cannot fetch data."""
    yanked = {
        w.short_digest: w.yanked for w in state.wheels() if w.yanked is not None and w.short_digest in state.file_pages
    }
    return f"var yanked = {json.dumps(yanked, sort_keys=True)};\n".encode()


def _kept(record: object) -> str:
    """From this, `fsck --fix` rebuilds a lost state."""
    return msgspec.json.encode(record).decode()


def _channel_page(state: ChannelState, base_url: str | None, needs_token: bool) -> bytes:
    projects = [name for name, project in state.projects.items() if project.wheels]
    latest = heapq.nlargest(MOST_PROJECTS, projects, key=lambda name: (state.projects[name].generation, name))
    wheels = [wheel for project in sorted(latest) for wheel in state.current_of(project)]
    return _render(
        "channel.html",
        tags=facts.shown_tags(state, MOST_ROWS),
        kept=_kept([*wheels, *state.current_assets()]),
        state=state,
        channel=state.name,
        needs_token=needs_token,
        base=base_url,
        wheels=wheels,
        left_out=len(projects) - len(latest),
        generation=state.generation,
    )


def _names_generation(state: ChannelState) -> int:
    generations = [release.generation for release in state.releases.values()]
    return max([1, *generations, *(alias.generation for alias in state.aliases.values())])


def _render(template: str, **values: object) -> bytes:
    return _templates().get_template(template).render(values).encode()


@cache
def _templates() -> Environment:

    templates = environment(_TEMPLATES)
    script = (_TEMPLATES / "page.js").read_text()
    templates.globals |= {
        "style": (_TEMPLATES / "page.css").read_text(),
        "script": script,
        "script_digest": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "blob_path": blob_path,
        "shown_tags": facts.shown_tags,
        "suite_lines": suite_lines,
        "titles": TITLES,
        "exact_install": " ".join(EXACT_INSTALL),
    }
    templates.filters |= {"pythons": facts.pythons, "quoted": shlex.quote}
    return templates
