"""The git repository of `shelf edit`. What shelf does there follows no setting, hook or attribute of anybody's."""

import logging
import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shelf.support.programs import last_line
from shelf_index.errors import Refused, UsageError

logger = logging.getLogger(__name__)

BRANCH = "patches"
BASE_TAG = "pinned"

_OWN_SETTINGS = (
    *("core.hooksPath=/dev/null", "core.fsmonitor=false", "commit.gpgSign=false", "rerere.enabled=false"),
    *("gc.auto=0", "maintenance.auto=false", "core.quotePath=false", "i18n.commitEncoding=UTF-8"),
)
# Patches apply to the bytes that a build sees, so git must convert none.
_ATTRIBUTES = "* -text -filter -ident !eol !working-tree-encoding !diff !merge\n"
_LEFTOVERS = "__pycache__/\n*.egg-info/\n*.orig\n.*.sw?\n/build/lib*/\n/build/temp.*/\n/build/bdist.*/\n/dist/\n"
_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}
_COMMIT_FORMAT = "--format=%H%n%T%n%P%n%an%n%ae%n%aD%n%B"


@dataclass(frozen=True)
class Author:
    name: str = "shelf"
    email: str = "shelf@invalid"
    date: str = ""

    @property
    def is_shelf(self) -> bool:
        return self.email == Author.email


@dataclass(frozen=True)
class Commit:
    id: str
    tree: str
    parents: list[str]
    author: Author
    message: str

    @property
    def subject(self) -> str:
        return " ".join(self.message.partition("\n\n")[0].split())

    def __str__(self) -> str:
        return f"{self.id[:8]} ({self.subject})"


class Repository:
    def __init__(self, folder: Path, files: Path | None = None, index: Path | None = None) -> None:
        """With `files` and `index`, it works on those in place of the user's."""
        self.folder = folder
        self.git_dir = folder / ".git"
        self.own = self.git_dir / "shelf"
        self._files = files or folder
        self._index = index or self.git_dir / "index"

    def create(self) -> None:
        self.own.mkdir(parents=True)
        self.git("init", "--quiet", "--template=")
        self.git("symbolic-ref", "HEAD", f"refs/heads/{BRANCH}")
        (self.git_dir / "info").mkdir()
        (self.git_dir / "info/attributes").write_text(_ATTRIBUTES)
        (self.git_dir / "info/exclude").write_text(_LEFTOVERS)

    def run(
        self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None, as_user: bool = False
    ) -> subprocess.CompletedProcess[bytes]:
        """`as_user` is for the commands that must ignore the files that the user's git ignores."""
        variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        if as_user:
            variables |= {name: value for name, value in os.environ.items() if name.startswith("GIT_CONFIG_")}
        else:
            variables |= {"HOME": str(self.own), "XDG_CONFIG_HOME": str(self.own), "GIT_CONFIG_NOSYSTEM": "1"}
        variables |= {"GIT_DIR": str(self.git_dir), "GIT_INDEX_FILE": str(self._index), "GIT_NO_LAZY_FETCH": "1"}
        variables |= {"GIT_COMMITTER_NAME": Author.name, "GIT_COMMITTER_EMAIL": Author.email, **(env or {})}
        if arguments[0] != "init":  # which would write the path down
            variables["GIT_WORK_TREE"] = str(self._files)
        argv = ["git", *(word for setting in _OWN_SETTINGS for word in ("-c", setting)), *arguments]
        logger.debug("run git %s", shlex.join(arguments))
        try:
            return subprocess.run(argv, cwd=self._files, env=variables, input=stdin, capture_output=True, check=False)
        except FileNotFoundError:
            raise UsageError("git is not on PATH", "Install it: shelf needs it for patches") from None

    def output(
        self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None, as_user: bool = False
    ) -> bytes:
        done = self.run(*arguments, stdin=stdin, env=env, as_user=as_user)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip()
            if cause.count("\n") > 20:
                cause = last_line(cause)
            raise Refused(f"git {arguments[0]} failed in {self.folder}: {cause}", "See `git status` there")
        return done.stdout

    def git(self, *arguments: str, as_user: bool = False) -> str:
        return self.output(*arguments, as_user=as_user).decode(errors="replace").removesuffix("\n")

    def paths(self, *arguments: str) -> list[str]:
        """What a command that takes -z lists."""
        listing = self.output(arguments[0], "-z", *arguments[1:])
        return [os.fsdecode(name) for name in listing.split(b"\0") if name]

    def resolve(self, name: str) -> str:
        """Empty if there is no such commit."""
        return self.run("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}").stdout.decode().strip()

    def commits(self, *selection: str) -> list[Commit]:
        """The oldest first."""
        options = ("-z", "--reverse", "--topo-order", "--no-show-signature", "--encoding=UTF-8", _COMMIT_FORMAT)
        commits = []
        for record in filter(None, self.git("log", *options, *selection, "--").split("\0")):
            name, tree, parents, author, email, date, message = record.split("\n", 6)
            commits.append(Commit(name, tree, parents.split(), Author(author, email, date), message.strip()))
        return commits

    def commit(self, name: str) -> Commit:
        return self.commits("--max-count=1", name)[0]

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.run("merge-base", "--is-ancestor", older, newer).returncode == 0

    def make_commit(self, tree: str, parent: str, message: str, author: Author | None = None) -> str:
        """It moves no branch."""
        author = author or Author()
        env = {"GIT_AUTHOR_NAME": author.name, "GIT_AUTHOR_EMAIL": author.email, "GIT_AUTHOR_DATE": author.date}
        parents = ("-p", parent) if parent else ()
        text = f"{message}\n".replace("\0", "").encode(errors="replace")
        return self.output("commit-tree", tree, *parents, stdin=text, env=env).decode().strip()

    def user(self) -> Author:
        """shelf stands in where git has no identity."""
        name, email = (self.run("config", key, as_user=True).stdout for key in ("user.name", "user.email"))
        if not (name.strip() and email.strip()):
            return Author()
        return Author(name.decode(errors="replace").strip(), email.decode(errors="replace").strip())

    def check_out(self, commit: str) -> None:
        """git refuses if that would overwrite a file that it does not track."""
        self.git("checkout", "--quiet", "--no-overwrite-ignore", "-B", BRANCH, commit)

    def cherry_pick(self, commit: str) -> bool:
        """False if it has stopped at a conflict. One that changes nothing makes an empty commit."""
        tracked = set(self.paths("ls-files"))
        for name in self.paths("diff-tree", "-r", "--name-only", "--diff-filter=A", f"{commit}^", commit):
            path = self._files / name
            if name not in tracked and (path.is_file() or path.is_symlink()):  # git would overwrite an ignored one
                raise Refused(f"a patch adds {name}, and {self.folder} has such a file of yours", "Move it away")
        done = self.run("cherry-pick", "--keep-redundant-commits", "--cleanup=verbatim", commit)
        if done.returncode and not self.conflicts():
            cause = done.stderr.decode(errors="replace").strip()
            raise Refused(f"git cherry-pick failed in {self.folder}: {cause}", "See `git status` there")
        return done.returncode == 0

    def changed_paths(self, old: str, new: str) -> list[str]:
        return self.paths("diff-tree", "-r", "--name-only", old, new)

    def uncommitted(self) -> list[str]:
        """As `git status --short` has them."""
        options = ("--porcelain", "--untracked-files=normal", "--no-renames")
        return self.git("status", *options, as_user=True).splitlines()

    def ignored_files(self) -> list[str]:
        """New ones that upstream's rules or the user's hide from git, less the usual leftovers of a build."""
        listing = ("ls-files", "-z", "--others", "--directory", "--no-empty-directory")
        new = self.git(*listing, f"--exclude-from={self.git_dir / 'info/exclude'}").split("\0")
        seen = self.git(*listing, "--exclude-standard", as_user=True).split("\0")
        return sorted(set(new) - set(seen))

    def conflicts(self) -> list[str]:
        return list(dict.fromkeys(self.paths("diff-files", "--name-only", "--diff-filter=U")))

    def operation(self) -> str:
        """The git command that has stopped halfway, if any."""
        return next((name for mark, name in _OPERATIONS.items() if (self.git_dir / mark).exists()), "")

    def working_tree(self) -> str:
        """The tree that `git add --all` would give. The user's index stays as it is."""
        index = self.own / f"index-{os.getpid()}"
        shutil.copy2(self._index, index)
        try:
            copy = Repository(self.folder, index=index)
            copy.git("add", "--all", as_user=True)
            return copy.git("write-tree")
        finally:
            index.unlink()
