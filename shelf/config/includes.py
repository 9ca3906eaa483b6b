"""The `include` and `constraints` keys of a toolchain: the ready wheels of its set, and the limits on pip."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from urllib.parse import parse_qs, unquote, urldefrag, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, BeforeValidator

from shelf.config.fields import ONE_OR_MANY, Archs, Table, Text, Texts
from shelf.support.secrets import redact

_URL = re.compile(r"(https?|file)://", re.IGNORECASE)
_FILE_OPTION = re.compile(r"(?:-[cr]|--constraint|--requirement)[\s=]*(\S.*)")
_FILE_NAME = re.compile(r"[^<>=@;:]*(?:/[^<>=@;:]*|\.(?:txt|in|lock|pip))", re.IGNORECASE)
_SHA256 = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class WheelUrl:
    url: str
    sha256: str
    requirement: Requirement | None = None  # of `name[extra] @ URL`

    @property
    def filename(self) -> str:
        return Path(unquote(urlsplit(self.url).path)).name


def parse_wheel(text: str) -> Requirement | WheelUrl | Path:
    text = text.strip()
    if _URL.match(text):
        return _wheel_url(text)
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if requirement and requirement.url:
        return _wheel_url(requirement.url, requirement)
    if text.endswith(".whl"):
        return Path(text)
    if requirement is None:
        raise ValueError(f'{redact(text)!r} is no requirement like "einops==0.8.1", path of a .whl file, or URL')
    return requirement


def _wheel_url(text: str, requirement: Requirement | None = None) -> WheelUrl:
    url, fragment = urldefrag(text)
    digests = parse_qs(fragment.lower()).get("sha256", [""])
    wheel = WheelUrl(url, digests[0], requirement)
    if not wheel.filename.endswith(".whl"):
        raise ValueError(f"{redact(url)} is not a wheel's URL; a source needs a recipe")
    if not _SHA256.fullmatch(wheel.sha256):
        raise ValueError(f"{redact(url)} needs its hash; end it with #sha256= and the 64 hex digits")
    return wheel


def _wheel(text: str) -> str:
    parse_wheel(text)
    return text


class Include(Table):
    wheel: Annotated[Text, AfterValidator(_wheel)]
    """A requirement, a path or a glob relative to shelf.toml, or a URL that ends in #sha256=DIGEST."""
    unused: Texts = []
    """Globs of its binaries that the image never loads."""
    exclude: Texts = []
    """Globs of libraries that it links, and that the image provides."""
    jit: bool = False
    """It may cover the arch only through JIT, from PTX or SPIR-V."""
    archs: Archs = []
    """The archs whose releases hold it; empty for all."""


def _as_table(value: object) -> object:
    if isinstance(value, str):
        return {"wheel": value}
    return value


def constraints_file(text: str) -> str | None:
    """The file that an entry names, as `constraints.txt` and `-c pins` do."""
    text = text.strip()
    if option := _FILE_OPTION.fullmatch(text):
        return option[1]
    return text if _FILE_NAME.fullmatch(text) else None


def _constraint_or_file(text: str) -> str:
    return text if constraints_file(text) else as_constraint(text)


def as_constraint(text: str) -> str:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise ValueError(f'{redact(text)!r} is not a constraint; write one like "numpy<2"') from None
    if requirement.extras or requirement.url:
        raise ValueError(f"{redact(text)!r}: a constraint only limits versions; put extras and URLs under `include`")
    return str(requirement)


_WheelOrTable = Annotated[Include, BeforeValidator(_as_table, json_schema_input_type=str | Include)]
Includes = Annotated[list[_WheelOrTable], ONE_OR_MANY]
Constraints = Annotated[list[Annotated[str, AfterValidator(_constraint_or_file)]], ONE_OR_MANY]
