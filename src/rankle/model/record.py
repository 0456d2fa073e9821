"""The base of every data type."""

import msgspec


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """Immutable and hashable. Defaults are left out of files, so a default never changes."""
