"""Files that earlier releases saved."""

from pathlib import Path

FORMATS = Path(__file__).parents[1] / "fixtures" / "formats"


def holds(new, old):
    """Whether nothing of the old JSON value is lost. Fields may have been added."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old
