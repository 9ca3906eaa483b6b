"""Compares a recipe's pin with what upstream offers now. It changes nothing."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from packaging.version import InvalidVersion, Version

from shelf.config.recipe import Origin
from shelf.sources import git
from shelf.sources.indexes import Sdist, places_of, sdists_at
from shelf.support.pip_config import pip_settings
from shelf_index.errors import ShelfError, UsageError

UNKNOWN_DIGEST = "ITS_DIGEST"  # the index lists none

_NUMBERED = re.compile(r"(\D*)(\d.*)")


@dataclass(frozen=True)
class Comparison:
    status: Literal["current", "outdated", "unknown", "unreachable"]
    pinned: str
    latest: str = ""
    edit: dict[str, str] = field(default_factory=dict)  # of [source]
    detail: str = ""


def compare(source: Origin, scratch: Path) -> Comparison:
    pinned = source.rev or source.sdist or ""
    try:
        if source.git and source.rev:
            return _compare_git(source.rev, git.remote_refs(source.git, scratch))
        if source.sdist:
            return _compare_sdist(source.sdist)
    except ShelfError as error:
        return Comparison("unreachable", pinned, detail=error.message)
    return Comparison("unknown", pinned, detail=f"{'a URL' if source.url else 'a path'} has no later versions to list")


def newest_sdist(name: str, prereleases: bool = False) -> Sdist:
    settings = pip_settings()
    offered = {}
    for sdist in (sdist for place in places_of(name, settings) for sdist in sdists_at(place, name, settings)):
        version = _version(sdist.version)
        if version and not sdist.yanked and (prereleases or not version.is_prerelease):
            offered[version] = sdist
    if not offered:
        raise UsageError(f"the index has no sdist of {name}", "Check the name, or start from its git URL")
    return offered[max(offered)]


def newest_tag(refs: Mapping[str, str], like: str = "") -> str | None:
    """Among those that start as `like` does, before the number. Without it: v1.2 or 1.2."""
    own = _NUMBERED.fullmatch(like)
    starts, own_version = ([own[1]], _version(own[2])) if own else (["v", ""], None)
    offered = {}
    for tag in tags_in(refs):
        match = _NUMBERED.fullmatch(tag)
        version = _version(match[2]) if match and match[1] in starts else None
        if version and (not version.is_prerelease or (own_version and own_version.is_prerelease)):
            offered[version] = tag
    return offered[max(offered)] if offered else None


def _compare_sdist(pinned: str) -> Comparison:
    name, _, version = pinned.replace(" ", "").partition("==")
    own = _version(version)
    newest = newest_sdist(name, prereleases=bool(own and own.is_prerelease))
    latest = f"{name}=={newest.version}"
    if own and own >= Version(newest.version):
        return Comparison("current", pinned, latest)
    return Comparison("outdated", pinned, latest, {"sdist": latest, "sha256": newest.sha256 or UNKNOWN_DIGEST})


def _compare_git(rev: str, refs: Mapping[str, str]) -> Comparison:
    tags = tags_in(refs)
    if rev not in tags and (head := refs.get(f"refs/heads/{rev}") or refs.get(f"refs/{rev}") or refs.get(rev)):
        return Comparison("current", rev, head, detail="a branch: each build takes its latest commit")
    tagged = [rev] if rev in tags else [tag for tag, commit in tags.items() if commit.startswith(rev.lower())]
    for tag in tagged:
        if (newest := newest_tag(refs, tag)) and _NUMBERED.fullmatch(tag):
            if newest in tagged:
                return Comparison("current", rev, newest)
            return Comparison("outdated", rev, newest, {"rev": newest if rev in tags else tags[newest]})
    if not tagged and not re.fullmatch(r"[0-9a-fA-F]{6,40}", rev):
        return Comparison("unknown", rev, detail="upstream has no such branch or tag any more")
    for name, commit in refs.items():
        if name.startswith("refs/heads/") and commit.startswith(tags.get(rev, rev.lower())):
            return Comparison("current", rev, commit, detail=f"the latest commit of {name.removeprefix('refs/heads/')}")
    if "HEAD" not in refs:
        return Comparison("unknown", rev, detail="upstream has no default branch")
    return Comparison("outdated", rev, refs["HEAD"], {"rev": refs["HEAD"]}, "the latest commit of the default branch")


def tags_in(refs: Mapping[str, str]) -> dict[str, str]:
    """Each with its commit. An annotated tag is listed twice, and the commit comes second."""
    names = sorted(name for name in refs if name.startswith("refs/tags/"))
    return {name.removeprefix("refs/tags/").removesuffix("^{}"): refs[name] for name in names}


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None
