"""Which pages a state has, and at which keys. Within a group, an index page comes after those that it links to."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath

from shelf_index.pages.locks import lock_files, stopping_lock_files
from shelf_index.pages.simple import ProjectPage, RootPage, project_page, root_page, to_html
from shelf_index.pages.source import Source
from shelf_index.pages.witnesses import Disputed, Witnesses
from shelf_index.people.layout import content_at, paths_changed_since
from shelf_index.people.pages import page_of
from shelf_index.state.channel_state import ChannelState
from shelf_index.state.records import SHORT_DIGEST, Release

logger = logging.getLogger(__name__)

Pages = dict[str, bytes]
Group = Callable[[ChannelState], Pages]


def names_changed_since(state: ChannelState, generation: int) -> list[str]:
    tags = [tag for tag, release in state.releases.items() if release.generation > generation]
    return tags + [name for name, alias in state.aliases.items() if alias.generation > generation]


def file_page_key(channel: str, digest: str) -> str:
    return f"{channel}/files/{digest[:SHORT_DIGEST]}.html"


class Layout:
    def __init__(self, source: Source) -> None:
        self._source = source

    def stages(self, state: ChannelState, generation: int, witnesses: Witnesses | None = None) -> list[list[Group]]:
        """All that has changed since, but the channel's root page. A stage links only to those before it.

        Pages that disagree with the records about a file's bytes are left out, so that they stay as evidence.
        """
        witnesses = witnesses or Witnesses(self._source, everywhere=not generation)
        projects = [name for name, project in state.projects.items() if project.generation > generation]
        projects = [name for name in projects if name not in self._source.unbelieved]
        if not generation:
            projects = [name for name in projects if not witnesses.against_project(state, name)]
        names = names_changed_since(state, generation)
        release_pages = partial(self._undisputed_pages, witnesses, warn=generation > 0)
        first: list[Group] = [partial(self._project_pages, project) for project in projects]
        first += [partial(self._for_people, path) for path in paths_changed_since(state, generation)]
        return [
            first,
            [partial(release_pages, name) for name in names if name in state.releases],
            [partial(release_pages, name) for name in names if name in state.aliases],
            [partial(self._page_for_people, state.name)],
        ]

    def root_keys(self) -> list[str]:
        return self._keys(f"{self._source.name}/simple/")

    def root_pages(self, state: ChannelState) -> Pages:
        return self._at(f"{state.name}/simple/", root_page(state, state.name, None))

    def _project_pages(self, project: str, state: ChannelState) -> Pages:
        return self._at(f"{state.name}/simple/{project}/", project_page(state, state.name, None, project))

    def _undisputed_pages(self, witnesses: Witnesses, name: str, state: ChannelState, *, warn: bool) -> Pages:
        release, tag = self._source.release(name, state), state.tag_of(name)
        assert release and tag
        if tag in self._source.unbelieved:
            return {}
        against = witnesses.against(state, tag)
        if not against:
            return self.pages_for_machines(name, state, release) | self._page_for_people(name, state)
        if warn:
            logger.warning("the pages of %s are not renewed: %s", name, Disputed(tag, against))
        # Bad news always counts: an alias must go on serving neither a withdrawn release, nor one that it has left.
        if name in state.aliases and (release.withdrawn or not witnesses.has_pages_of(name, tag)):
            return self._stopping_pages(name, state, release)
        return {}

    def _stopping_pages(self, name: str, state: ChannelState, release: Release) -> Pages:
        alias = state.aliases[name]
        pages: Pages = {}
        for project in sorted({*alias.dropped, *(wheel.project for wheel in release.installable)}):
            pages |= self._at(f"{name}/simple/{project}/", ProjectPage(project, [], alias.generation))
        locks = stopping_lock_files(state, name, "withdrawn" if release.withdrawn else "disputed")
        return pages | {f"{name}/{filename}": data for filename, data in locks.items()}

    def pages_for_machines(self, name: str, state: ChannelState, release: Release) -> Pages:
        # A project that an alias no longer serves keeps an empty page: deleting cannot be made conditional everywhere.
        dropped = state.aliases[name].dropped if name in state.aliases else ()
        pages: Pages = {}
        for project in sorted({*dropped, *(wheel.project for wheel in release.installable)}):
            pages |= self._at(f"{name}/simple/{project}/", project_page(state, name, release, project))
        pages |= self._at(f"{name}/simple/", root_page(state, name, release))
        pages |= {f"{name}/{filename}": data for filename, data in lock_files(state, name, release).items()}
        return pages

    def _page_for_people(self, name: str, state: ChannelState) -> Pages:
        return dict.fromkeys(self._keys(f"{name}/"), page_of(self._source, state, name))

    def _for_people(self, path: str, state: ChannelState) -> Pages:
        if PurePosixPath(path).stem in self._source.unbelieved:
            return {}
        content = content_at(self._source, state, path)
        return {f"{state.name}/{path}": content} if content else {}

    def _at(self, folder: str, page: ProjectPage | RootPage) -> Pages:
        return dict.fromkeys(self._keys(folder), to_html(page))

    def _keys(self, folder: str) -> list[str]:
        return [folder, f"{folder}index.html"] if self._source.store.slash_keys else [f"{folder}index.html"]
