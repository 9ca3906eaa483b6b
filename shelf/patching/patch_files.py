"""The text of a patch file: a commit's author and message, as `git am` reads them, and then its diff."""

import email.policy
import email.utils
import re
import unicodedata
from contextlib import suppress
from email.headerregistry import HeaderRegistry
from email.parser import HeaderParser
from pathlib import Path

from shelf.config.recipe import Patch
from shelf.patching.repository import Author, Commit, Repository
from shelf.sources.diffs import read_diff
from shelf.sources.patches import patch_name

_DIFF_START = re.compile(rb"^(?:diff -|Index: |--- .*\n\+\+\+ )", re.MULTILINE)
_CUT = re.compile(rb"^---[ \t]*\n", re.MULTILINE)  # a diffstat follows
_LIKE_A_DIFF = re.compile(r"^(?=diff -|Index: |---|\+\+\+ |@@ |Binary files )", re.MULTILINE)
_LONGEST_NAME = 52
# People write these headers by hand, and the parser of addresses raises on some that git takes.
_AS_TEXT = email.policy.default.clone(header_factory=HeaderRegistry(use_default_map=False))


def introduction(patch: Patch) -> bytes:
    """What a file says before its diff."""
    text = read_diff(Path(patch.file)).text if patch.file else b""
    for end in (_DIFF_START, _CUT):
        text = end.split(text, maxsplit=1)[0]
    return text


def describe(patch: Patch, seconds: int) -> tuple[Author, str]:
    """The author and the message of its commit. `seconds` is the date of one that has none."""
    date = f"@{seconds} +0000"
    if not patch.file:
        return Author(date=date), f"Replace {patch_name(patch):.100}"
    text = introduction(patch).decode(errors="replace")
    mail = HeaderParser(policy=_AS_TEXT).parsestr(text)
    subject = re.sub(r"^\s*\[PATCH[^]]*\]", "", str(mail.get("subject", ""))).strip()
    if not subject:
        return Author(date=date), f"{patch_name(patch)}\n\n{text}".strip()
    with suppress(ValueError, OverflowError):
        sent = email.utils.parsedate_to_datetime(str(mail.get("date", "")))
        if 1970 < sent.year < 2100:  # git takes no other
            date = email.utils.format_datetime(sent)
    name, _, address = str(mail.get("from", "")).rpartition("<")
    name, address = email.utils.unquote(name.strip()), address.partition(">")[0].strip()
    message = f"{subject}\n\n{mail.get_payload()}".strip()
    if not re.search(r"\w", address):
        return Author(date=date), message
    return Author(name if re.search(r"\w", name) else address, address, date), message


def introduce(commit: Commit) -> bytes:
    lines = []
    if not commit.author.is_shelf:
        name = commit.author.name
        if re.search(r'[][()<>@,:;"\\]', name):
            name = f'"{email.utils.quote(name)}"'
        lines += [f"From: {name} <{commit.author.email}>", f"Date: {commit.author.date}"]
    lines += [f"Subject: [PATCH] {commit.subject}", ""]
    if body := commit.message.partition("\n\n")[2].replace("\r", "").strip("\n"):
        lines += [_LIKE_A_DIFF.sub("  ", body), ""]
    return "\n".join([*lines, ""]).encode()


def diff_of(repository: Repository, commit: Commit) -> bytes:
    options = ("--patch", "--binary", "--find-renames", "--no-ext-diff", "--no-textconv", "--no-color")
    return repository.output("diff-tree", *options, commit.parents[0], commit.id)


def file_stem(subject: str) -> str:
    plain = unicodedata.normalize("NFKD", subject).encode("ascii", "ignore").decode()
    words = re.findall(r"[a-z0-9_]+", plain.lower().removesuffix(".patch"))
    return "-".join(words)[:_LONGEST_NAME].strip("-") or "change"
