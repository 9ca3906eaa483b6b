"""What a channel's folder holds for people beside its own page, by its path in that folder."""

import re

from shelf_index.pages.source import Source
from shelf_index.people.pages import NEWS, file_page, news_script
from shelf_index.state.channel_state import ChannelState


def paths_changed_since(state: ChannelState, generation: int) -> list[str]:
    paths = [f"files/{digest}.html" for digest, changed in state.file_pages.items() if changed > generation]
    return [*paths, NEWS] if paths else []


def content_at(source: Source, state: ChannelState, path: str) -> bytes | None:
    """None if the channel has nothing there."""
    if path == NEWS:
        return news_script(state)
    if match := re.fullmatch(r"files/(\w+)\.html", path):
        return file_page(source, state, match[1])
    return None
