"""What a channel's folder holds for people beside its own page, by its path in that folder."""

import re

from shelf_index.pages.source import Source
from shelf_index.people.pages import file_page, project_page
from shelf_index.people.scripts import facts_script, news_script
from shelf_index.state.channel_state import NEWS, ChannelState
from shelf_index.state.generations import file_path


def paths_changed_since(state: ChannelState, generation: int) -> list[str]:
    paths = [file_path(digest) for digest, changed in state.file_pages.items() if changed > generation]
    return paths + [path for path, changed in state.other_pages.items() if changed > generation]


def content_at(source: Source, state: ChannelState, path: str) -> bytes | None:
    """None if the channel has nothing there. A released file that has been collected keeps its last page."""
    if path == NEWS:
        return news_script(source.with_terms(state))
    if match := re.fullmatch(r"projects/(.+)\.html", path):
        return project_page(state, match[1])
    match = re.fullmatch(r"files/(\w+)\.(html|js)", path)
    entry = state.by_short_digest.get(match[1]) if match else None
    if match is None or entry is None:
        return None
    account = source.account(entry)
    return file_page(state, account) if match[2] == "html" else facts_script(account)
