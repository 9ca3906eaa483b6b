"""Says what looks like a credential, and hides it. All that shelf writes or prints about a run passes `scrub`.

Each pattern can start only where a word does, or is bounded, so the time is linear in the text.
"""

import os
import re
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

HIDDEN = "(hidden)"
SIGNING_KEY = "SHELF_SIGNING_KEY"
SECRET_NAMES = (
    r"(?i)^(?!.*_(FILE|PATH|DIR)$)(?!(.*_)?(PER|EOS|BOS|PAD|UNK|SEP|CLS|MASK|STOP)_TOKEN$)(.*_)?("
    r"(SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(API|ACCESS|PRIVATE|SIGNING|AUTH|DEPLOY|LICENSE)_?KEY)(_|$)"
    r"|(TOKEN|PAT|AUTH|AUTHTOKEN|PGPASSWORD)$)"
)

_SECRET_NAME = re.compile(SECRET_NAMES)
_SECRET_PARAMETER = re.compile(r"(?i)key|sig|jwt|.*signature")
_NO_SECRET = re.compile(r"(?i).{0,3}|true|false|none|auto|\d{1,7}|\$.*|/(run|etc|home|root|opt|var|tmp|mnt|usr)/.*")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=-]{24,}")
_USERINFO = re.compile(r"(?<=://)(?<!ssh://)([^/\s]+)@")
_PASSWORD_IN_URL = re.compile(r"(?<=://)[\w.%-]{0,200}:[\w.%~+=-]{8,2000}(?=@)")
_QUERY = re.compile(r"\?[\w.-]{1,64}=[^\s'\"]*")
_AUTHORIZATION = re.compile(r"(?i)(authorization: {0,8})(?:\w{1,16} {1,8})?([^\s'\"]+)")
_ASSIGNED = re.compile(r"(?<![\w.-])([\w.-]{1,100})(?::[A-Z]{4,8})?=['\"]?")  # CMake puts a type after the name
_VALUE = re.compile(r"[^\s'\"&;,]*")
_KNOWN_FORMS = re.compile(
    r"(?<![A-Za-z0-9_-])(?:(?:gh[pousr]|hf|npm)_[A-Za-z0-9]{30,}|(?:github_pat_|glpat-|xox[abprs]-|pypi-AgE)[\w-]{20,}"
    r"|sk-(?:ant|proj)-[\w-]{20,}|sk-[A-Za-z0-9]{40,}|(?:AKIA|ASIA)[A-Z0-9]{16}(?!\w)|shelf_[0-9a-f]{32,})"
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY")
SHORTEST_SECRET = 8  # a shorter value is also found where it is no secret
_SHORTEST_DECLARED = 4


def redact(url: str) -> str:
    """Without its user and password, and still fit for use. An ssh user is no secret, and is needed."""
    return _USERINFO.sub("", url)


def is_secret(name: str, value: str) -> bool:
    return bool(secrets_in(value, name))


def secrets_in(text: str, name: str = "") -> list[str]:
    """The parts of a text that look like credentials. `name` is that of the variable or setting which holds it."""
    is_random_key = name.upper().endswith("_KEY") and _RANDOM.fullmatch(text)
    if (_is_secret_name(name) and not _NO_SECRET.fullmatch(text)) or is_random_key or _PRIVATE_KEY.search(text):
        return [text]
    found = [login.rpartition(":")[2] or login for login in _USERINFO.findall(text) if "$" not in login]
    found += [header[2] for header in _AUTHORIZATION.finditer(text) if "$" not in header[2]]
    found += [text[start:end] for start, end in _assigned_secrets(text)]
    return found + _KNOWN_FORMS.findall(text)


def masked(name: str, value: str) -> str:
    """Fit to be published."""
    return HIDDEN if is_secret(name, value) else value


def remember(values: Iterable[str], shortest: int = _SHORTEST_DECLARED) -> None:
    """From now on `scrub` hides them, wherever they stand."""
    _add(_known(), values, shortest)


def remember_file(path: Path) -> None:
    """From now on no source folder holds it, and no container is given it."""
    _files().add(os.path.realpath(path))


def is_secret_file(path: Path) -> bool:
    return bool(_files()) and os.path.realpath(path) in _files()


def secret_file_in(folder: Path) -> Path | None:
    for file in map(Path, _files()):
        if file.is_relative_to(os.path.realpath(folder)) and os.path.exists(file):  # noqa: PTH110  # it never raises
            return file
    return None


def without_signing_key() -> dict[str, str]:
    """This process's variables, for a program that may hand any of them to a build."""
    return {name: value for name, value in os.environ.items() if name != SIGNING_KEY}


def start_run() -> None:
    _known.cache_clear()
    _files.cache_clear()


def scrub(text: str) -> str:
    """Without this run's secrets, and without whatever else looks like one."""
    for value in sorted(_known(), key=len, reverse=True):
        text = text.replace(value, HIDDEN)
    text = _QUERY.sub(f"?{HIDDEN}", redact(text))
    text = _AUTHORIZATION.sub(rf"\1{HIDDEN}", text)
    pieces, position = [], 0
    for start, end in _assigned_secrets(text):
        pieces += [text[position:start], HIDDEN]
        position = end
    return _KNOWN_FORMS.sub(HIDDEN, "".join([*pieces, text[position:]]))


def scrub_code(text: str) -> str:
    """Less eager than `scrub`, since `token=name` is no credential in code."""
    for value in sorted(_known(), key=len, reverse=True):
        text = text.replace(value, HIDDEN)
    return _KNOWN_FORMS.sub(HIDDEN, _PASSWORD_IN_URL.sub(HIDDEN, text))


def scrubbed(data: Any, name: str = "") -> Any:
    """Plain data, with each text in it scrubbed."""
    if isinstance(data, dict):
        return {scrub(key): scrubbed(value, key) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [scrubbed(item, flag_of(before)) for before, item in pairwise(["", *data])]
    if not isinstance(data, str):
        return data
    return HIDDEN if secrets_in(data, name) == [data] else scrub(data)


def flag_of(word: Any) -> str:
    """The name that a word such as --api-key gives to the word after it."""
    return word if isinstance(word, str) and word.startswith("--") and "=" not in word else ""


@cache
def _files() -> set[str]:
    return set()


@cache
def _known() -> set[str]:
    known: set[str] = set()
    for name, value in os.environ.items():
        _add(known, secrets_in(value, name), SHORTEST_SECRET)
    return known


def _add(known: set[str], values: Iterable[str], shortest: int) -> None:
    for value in values:
        # A log is read line by line, and a URL may spell it either way.
        forms = [*value.splitlines(), unquote(value), quote(value, safe="", errors="replace")]
        known.update(form for form in forms if len(form) >= shortest)


def _assigned_secrets(text: str) -> list[tuple[int, int]]:
    """Where the values are in NAME=VALUE, -DNAME=VALUE, --name=VALUE and ?name=VALUE."""
    spans, position = [], 0
    while assigned := _ASSIGNED.search(text, position):
        name, position = assigned[1], assigned.end()
        is_parameter = text[assigned.start() - 1 : assigned.start()] in ("?", "&")
        if _is_secret_name(name) or (is_parameter and _SECRET_PARAMETER.fullmatch(name)):
            value = _VALUE.match(text, position)
            assert value
            position = value.end()
            if value[0] != HIDDEN and not _NO_SECRET.fullmatch(value[0]):
                spans.append(value.span())
    return spans


def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.match(re.sub(r"[.-]", "_", name.removeprefix("-D"))))
