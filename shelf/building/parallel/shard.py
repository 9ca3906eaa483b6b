"""A shard: one of several machines that each compile a part of a build's units."""

import re
from dataclasses import dataclass

from shelf_index.errors import UsageError


@dataclass(frozen=True)
class Shard:
    number: int  # from 1
    of: int

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


def parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"\s*([0-9]+)\s*/\s*([0-9]+)\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard {text!r} is not a shard", "Write 1/4 to 4/4 for four shards")
    return Shard(int(match[1]), int(match[2]))
