"""The failures that users are meant to see, one class for each exit code."""

from collections.abc import Iterable
from difflib import get_close_matches


class ShelfError(Exception):
    """`message` names the cause and `hint` says what to try."""

    exit_code = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}. {self.hint}" if self.hint else self.message


class Refused(ShelfError):
    """A build or a check failed, or a file was refused."""


class UsageError(ShelfError):
    """The command or the configuration is wrong."""

    exit_code = 2


class Conflict(ShelfError):
    """The request contradicts what is published."""

    exit_code = 3


class StoreError(ShelfError):
    """The store or the network failed."""

    exit_code = 4


class Damaged(StoreError):
    """A stored file is missing, or is not what it must be."""


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A hint with the nearest known name, or with the names there are."""
    names = {name.lower(): name for name in sorted(known)}
    if nearest := get_close_matches(typed.lower(), names, n=1):
        return f"Did you mean {names[nearest[0]]}?"
    if not names:
        return ""
    shown = list(names.values())
    return f"Choose from: {', '.join(shown[:20])}{', ...' if len(shown) > 20 else ''}"
