"""Numbers a changed state, and within it all whose pages must be rendered again."""

from collections.abc import Iterator
from operator import attrgetter

from msgspec.structs import replace

from shelf_index.state.channel_state import FORMAT, NEWS, ChannelState
from shelf_index.state.records import Entry, Project, Summary

_SHOWN = attrgetter("evidence", "yanked", "unused", "jit")  # what can change on a file's page


def project_path(project: str) -> str:
    return f"projects/{project}.html"


def file_path(short_digest: str) -> str:
    return f"files/{short_digest}.html"


def facts_path(short_digest: str) -> str:
    return f"files/{short_digest}.js"


def next_generation(old: ChannelState, new: ChannelState) -> ChannelState:
    generation = old.generation + 1
    projects = _numbered_projects(old, new, generation)
    releases = _numbered_releases(old, new, generation)
    aliases = dict(new.aliases)
    for name, alias in new.aliases.items():
        if alias is not old.aliases.get(name) or releases[alias.tag].generation == generation:
            aliases[name] = replace(alias, generation=generation)
    numbered = replace(new, format=FORMAT, generation=generation, projects=projects, releases=releases, aliases=aliases)
    return _with_pages_for_people(old, numbered)


def _numbered_projects(old: ChannelState, new: ChannelState, generation: int) -> dict[str, Project]:
    moved = _torches(old) != _torches(new)
    projects = dict(new.projects)
    for name, project in new.projects.items():
        if project is not old.projects.get(name) or (moved and any(wheel.torch for wheel in project.wheels.values())):
            projects[name] = replace(project, generation=generation)
    return projects


def _numbered_releases(old: ChannelState, new: ChannelState, generation: int) -> dict[str, Summary]:
    changed = list(new.releases)
    if not old.awaits_upgrade:
        changed = [tag for tag, summary in new.releases.items() if summary is not old.releases.get(tag)]
    # A release's page compares it with the one before, unless that is retired.
    if retired := {tag for tag in changed if new.releases[tag].retired}:
        changed += [tag for tag in old.releases if old.tag_before(tag) in retired]
    return new.releases | {tag: replace(new.releases[tag], generation=generation) for tag in changed}


def _with_pages_for_people(old: ChannelState, new: ChannelState) -> ChannelState:
    generation = new.generation
    file_pages, other_pages = old.file_pages | new.file_pages, dict(new.other_pages)
    has_news = NEWS not in old.other_pages or any(_names_changed(new))
    for entry, is_new in _changed_files(old, new):
        digest = entry.short_digest
        has_news = has_news or (digest in file_pages and digest in new.held)
        file_pages[digest] = generation
        if is_new:
            other_pages[facts_path(digest)] = generation
    for project in _changed_projects(old, new):
        other_pages[project_path(project)] = generation
    if has_news:
        other_pages[NEWS] = generation
    if new.sweeps != old.sweeps:
        once_released = " ".join(summary.held for summary in new.releases.values()).split()
        for digest in file_pages.keys() - new.by_short_digest.keys() - set(once_released):
            del file_pages[digest]
            other_pages.pop(facts_path(digest), None)
    return replace(new, file_pages=file_pages, other_pages=other_pages)


def _names_changed(new: ChannelState) -> Iterator[bool]:
    for named in (new.releases, new.aliases):
        yield any(each.generation == new.generation for each in named.values())


def _changed_files(old: ChannelState, new: ChannelState) -> Iterator[tuple[Entry, bool]]:
    """Each with whether it is new. Two builds can give one asset, whose page is then of the one last made current."""
    if old.awaits_upgrade:
        yield from ((entry, True) for entry in new.by_short_digest.values())
        return
    for before, after in _collections(old, new):
        for slot, entry in after.items() if after is not before else ():
            earlier = before.get(slot)
            if earlier is entry:
                continue
            if earlier is None or entry.kind == "asset":
                yield entry, True
            elif _SHOWN(earlier) != _SHOWN(entry):
                yield entry, False


def _collections(old: ChannelState, new: ChannelState) -> Iterator[tuple[dict[str, Entry], dict[str, Entry]]]:
    for before, after in ((old.projects, new.projects), (old.assets, new.assets)):
        for name, project in after.items():
            yield before[name].wheels if name in before else {}, project.wheels
    yield old.released, new.released


def _changed_projects(old: ChannelState, new: ChannelState) -> set[str]:
    if old.awaits_upgrade:
        return new.project_names
    names = {name for name, project in new.projects.items() if project.generation == new.generation}
    for path in old.released.keys() | new.released.keys() if new.released is not old.released else ():
        if old.released.get(path) is not new.released.get(path):
            names.add((new.released.get(path) or old.released[path]).project)
    return names - {""}


def _torches(state: ChannelState) -> list[tuple[str, str, str | None]]:
    torches = [(wheel.python_tag, wheel.abi_tag, wheel.torch) for wheel in state.torch_setters()]
    # While all agree, it makes no difference which came last.
    return sorted(torches) if len({torch for _, _, torch in torches}) == 1 else torches
