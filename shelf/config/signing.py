"""The [signing] table of shelf.toml, and where it and the environment say that the keys are."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from shelf.config.fields import Table, Text, Texts
from shelf.support.secrets import SIGNING_KEY, remember_file

KMS = "awskms:"
_KMS_NAMES = ("arn:aws", "alias/")
_PEM = "-----BEGIN "


def _not_the_key_itself(text: str) -> str:
    if _PEM in text:
        raise ValueError(f"this file is shared, so name the key's file here, or put the key in {SIGNING_KEY}")
    return text


def _some(files: list[str]) -> list[str]:
    if not files:
        raise ValueError('name at least one public key, as in ["ci.pub"]')
    return files


class Signing(Table):
    key: Annotated[Text, AfterValidator(_not_the_key_itself)] | None = None
    """A private key's file, or awskms:KEY. SHELF_SIGNING_KEY comes first, and can also hold the key itself."""
    trusted: Annotated[Texts, AfterValidator(_some)]
    """Files of public keys. Nothing in the store is believed unless one of them has signed it."""


@dataclass(frozen=True)
class Keys:
    trusted: tuple[Path, ...]
    private: Path | str | None = field(default=None, repr=False)  # a file, awskms:KEY, or the key itself
    named_by: str = ""


def find_keys(table: Signing | None, in_project: Callable[[str], Path]) -> Keys | None:
    """A colleague's checkout names the key's file and lacks it. That is no error: there is just no key."""
    from_variable = _private_key(os.environ.get(SIGNING_KEY, ""), _from_here)
    from_table = _private_key(table.key or "", in_project) if table else None
    for key in (from_variable, from_table):
        if isinstance(key, Path):
            remember_file(key)
    if table is None:
        return None
    trusted = tuple(map(in_project, table.trusted))
    for public in trusted:  # the key that a new one has replaced is still trusted
        remember_file(public.with_name(f"{public.stem}.key"))
    if from_variable:
        return Keys(trusted, from_variable, SIGNING_KEY)
    if isinstance(from_table, Path) and not os.path.lexists(from_table):
        return Keys(trusted)
    return Keys(trusted, from_table, "`key` under [signing]")


def kms_name(text: str) -> str | None:
    """As awskms:KEY, however it was typed: AWS shows an ARN or an alias, and cosign writes awskms:///KEY."""
    text = text.strip()
    if text.lower().startswith(KMS):
        return KMS + text[len(KMS) :].lstrip("/")
    return KMS + text if text.startswith(_KMS_NAMES) else None


def _private_key(text: str, as_path: Callable[[str], Path]) -> Path | str | None:
    if _PEM in text:
        return text
    if not text.strip():
        return None
    return kms_name(text) or as_path(text.strip())


def _from_here(text: str) -> Path:
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111  # pathlib's raises for an unknown user
