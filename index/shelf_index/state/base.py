"""What all stored records share."""

from msgspec import Struct


class Record(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """A msgspec struct, since every publish reads and writes all of them. An unknown key is refused, not dropped."""
