"""Git sources."""

import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from shelf.support.files import filling, write_whole
from shelf.support.hashing import digest_of
from shelf.support.programs import Completed, run_program
from shelf.support.secrets import redact
from shelf_index.errors import StoreError, UsageError, did_you_mean

Tags = Mapping[str, str]  # the object of each, by its name

_ANY_DEPTH = (1 << 31) - 1
_COMMIT = re.compile(r"[0-9a-f]{40}", re.IGNORECASE)
_SHORT_COMMIT = re.compile(r"[0-9a-f]{6,39}", re.IGNORECASE)
_GIVE_UP_ON_SILENCE = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "600"}  # git would wait for ever


def run_git(folder: Path, *arguments: str, remote: str = "", stdin: str = "") -> Completed:
    """Commands name `remote` without its credentials, so that they reach neither a process list nor .git/config."""
    config = {"core.autocrlf": "false", "advice.detachedHead": "false"}
    if remote != redact(remote):
        server = "/".join(remote.split("/")[:3]) + "/"
        config[f"url.{server}.insteadOf"] = redact(server)
    if _is_local(remote):
        config["protocol.file.allow"] = "always"
    env = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    env = _GIVE_UP_ON_SILENCE | env
    if arguments[0] == "fetch":
        env["GIT_NO_LAZY_FETCH"] = "1"
    first = int(env.get("GIT_CONFIG_COUNT", 0))
    for number, (key, value) in enumerate(config.items(), first):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    env |= {
        "GIT_CONFIG_COUNT": str(first + len(config)),
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_CEILING_DIRECTORIES": str(folder.parent),
    }
    try:
        return run_program(["git", *arguments], cwd=folder, env=env, stdin=stdin)
    except FileNotFoundError:
        raise UsageError("git is not on PATH", "Install it: shelf needs it for git sources and for patches") from None


def resolve(remote: str, rev: str, cache: Path, offline: bool) -> str:
    if _COMMIT.fullmatch(rev):
        return rev.lower()
    remembered = cache / "refs" / digest_of([redact(remote), rev])[:32]
    # A commit never moves, however short its name.
    if remembered.exists() and (offline or _abbreviates(rev, remembered.read_text())):
        return remembered.read_text()
    if offline:
        raise not_cached(f"{rev} of {redact(remote)}")
    cache.mkdir(parents=True, exist_ok=True)
    commit = _look_up(remote, rev, cache)
    write_whole(remembered, commit)
    return commit


def tags_of(remote: str, commit: str, cache: Path, offline: bool) -> dict[str, str]:
    """The tags in a commit's history, from which builds take their version. A commit never changes, but these do."""
    remembered = cache / "tags" / digest_of([redact(remote), commit])[:32]
    known = json.loads(remembered.read_text()) if remembered.exists() else None
    if offline and known:
        return dict(known["tags"])
    if offline:
        raise not_cached(f"{commit[:12]} of {redact(remote)}")
    every_tag = {name: target for name, target in remote_refs(remote, cache).items() if name.startswith("refs/tags/")}
    if known and known["of"] == digest_of(every_tag):
        return dict(known["tags"])
    tags = {}
    if every_tag:
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            _fetch_history(remote, Path(folder))
            _fetch(remote, Path(folder), commit)
            if not _has_commit(remote, commit, Path(folder)):
                return {}  # its checkout will say so
            tags = tags_up_to(Path(folder), commit)
    write_whole(remembered, json.dumps({"of": digest_of(every_tag), "tags": tags}))
    return tags


def tags_up_to(tree: Path, commit: str) -> dict[str, str]:
    columns = "--format=%(refname:lstrip=2) %(objectname)"
    listing = _require(str(tree), tree, "for-each-ref", columns, f"--merged={commit}", "refs/tags")
    return dict(line.split(" ") for line in listing.splitlines())


def keep_only(tree: Path, tags: Tags) -> None:
    """Leaves a build nothing to read that its key does not name: no branch, and no other tag."""
    place = str(tree)
    deletions = _require(place, tree, "for-each-ref", "--format=delete %(refname)")
    _require(place, tree, "update-ref", "--no-deref", "--stdin", stdin=deletions)
    creations = "".join(f"create refs/tags/{name} {target}\n" for name, target in tags.items())
    _require(place, tree, "update-ref", "--stdin", stdin=creations)
    _require(place, tree, "config", "core.abbrev", "7")  # otherwise it grows with whatever else was fetched


def checkout(remote: str, commit: str, tags: Tags, submodules: Sequence[str], cache: Path, offline: bool) -> Path:
    folder = cache / "git" / f"{commit}-{digest_of([submodules, tags])[:12]}"
    if folder.is_dir():
        return folder
    if offline:
        raise not_cached(f"{commit[:12]} of {redact(remote)}")
    with filling(folder) as tree:
        _fetch_history(remote, tree)
        if _fetch(remote, tree, commit).returncode:
            _find_commit(remote, commit, tree)
        _require(remote, tree, "checkout", "--quiet", commit)
        update = ("submodule", "update", "--init", "--recursive", "--jobs=4")
        # Not every server gives out a single commit.
        if submodules and run_git(tree, *update, "--depth=1", "--", *submodules, remote=remote).returncode:
            _require(
                remote,
                tree,
                "submodule",
                "foreach",
                "--recursive",
                "git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*' || :",
            )
            _require(remote, tree, *update, "--force", "--", *submodules)
        keep_only(tree, tags)
    return folder


def not_cached(what: str) -> StoreError:
    return StoreError(f"{what} is not in the source cache", "Run `shelf fetch` with a network, and copy the cache here")


def _abbreviates(rev: str, commit: str) -> bool:
    return bool(_SHORT_COMMIT.fullmatch(rev)) and commit.startswith(rev.lower())


def remote_refs(remote: str, folder: Path) -> dict[str, str]:
    folder.mkdir(parents=True, exist_ok=True)
    listing = _require(remote, folder, "ls-remote", "--", redact(remote))
    return {name: commit for commit, name in (line.split("\t", 1) for line in listing.splitlines())}


def _look_up(remote: str, rev: str, cache: Path) -> str:
    refs = remote_refs(remote, cache)
    for name in (f"refs/tags/{rev}^{{}}", f"refs/tags/{rev}", f"refs/heads/{rev}", f"refs/{rev}", f"{rev}^{{}}", rev):
        if name in refs:
            return refs[name]
    if _SHORT_COMMIT.fullmatch(rev):
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            _fetch_history(remote, Path(folder))
            return _find_commit(remote, rev, Path(folder))
    names = (
        name.split("/", 2)[2] for name in refs if name.startswith(("refs/heads/", "refs/tags/")) and "^" not in name
    )
    raise UsageError(f"{redact(remote)} has no branch or tag {rev!r}", did_you_mean(rev, names))


def _fetch_history(remote: str, tree: Path) -> None:
    """Commits and tags without old files: enough for builds that take their version from `git describe`."""
    _require(remote, tree, "init", "--quiet")
    _require(remote, tree, "remote", "add", "origin", redact(remote))
    _checked(remote, "fetch", _fetch(remote, tree, "--tags"))


def _fetch(remote: str, tree: Path, what: str) -> Completed:
    """A partial clone of a shallow remote can ask for the missing parents without end. GIT_NO_LAZY_FETCH stops that,
    and so does a depth, for a git that predates the variable."""
    whole = ("fetch", "--quiet", "--update-shallow", "origin", what)
    if _is_local(remote):
        return run_git(tree, *whole, remote=remote)
    done = run_git(tree, *whole, "--filter=blob:none", f"--depth={_ANY_DEPTH}", remote=remote)
    if done.returncode and "dumb http" in done.stderr:  # a plain web server knows neither option
        return run_git(tree, *whole, remote=remote)
    return done


def _is_local(remote: str) -> bool:
    return remote.startswith(("/", "file:"))


def _has_commit(remote: str, rev: str, tree: Path) -> str:
    return run_git(tree, "rev-parse", "--verify", "--quiet", f"{rev}^{{commit}}", remote=remote).stdout.strip()


def _find_commit(remote: str, rev: str, tree: Path) -> str:
    if commit := _has_commit(remote, rev, tree):
        return commit
    raise UsageError(f"{redact(remote)} has no commit {rev}", "Check `rev`, and that the commit was pushed")


def _require(remote: str, folder: Path, *arguments: str, stdin: str = "") -> str:
    return _checked(remote, arguments[0], run_git(folder, *arguments, remote=remote, stdin=stdin))


def _checked(remote: str, command: str, done: Completed) -> str:
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"status {done.returncode}"]
        cause = next((line for line in lines if line.startswith(("fatal:", "error:"))), lines[-1])
        raise StoreError(
            redact(f"git {command} failed for {remote}: {cause}"), "Check the address, the access and the network"
        )
    return done.stdout
