"""The steps of an upgrade that need the store. The others are in shelf_index.state.formats."""

import html
import re
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from shelf_index.release_files import ReleaseFiles
from shelf_index.state.channel_state import ChannelState
from shelf_index.state.records import Action
from shelf_index.stores.base import REQUESTS_IN_FLIGHT

_WITHDRAWN = re.compile(rb"<b>Withdrawn</b> on <time datetime=\"([^\"]+)\".*?</time> by ([^:<]*)(?:: ([^<]*))?</p>")


def completed(state: ChannelState, files: ReleaseFiles) -> ChannelState:
    """A state of format 2 does not say which releases had a failed test, but their own files do."""
    if state.format != 2:
        return state
    with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
        releases = list(pool.map(lambda tag: state.unfiled.get(tag) or files.stored(tag), state.releases))
    summaries = dict(state.releases)
    for release in releases:
        if release and release.has_failure:
            summaries[release.tag] = replace(summaries[release.tag], has_failure=True)
    return replace(state, releases=summaries)


def withdrawal_on(page: bytes) -> Action | None:
    """A release's page of format 1 has it only as text."""
    match = _WITHDRAWN.search(page)
    if match is None:
        return None
    at, by, reason = (html.unescape((text or b"").decode()) for text in match.groups())
    return Action(by, at, reason)
