"""Reads the usual `rankle run` command lines, so that a job does not wait for Typer to load."""

from collections.abc import Sequence
from typing import Any

from rankle.watch.options import Options

_SWITCHES = {
    "--keep": ("keep", True),
    "--stacks": ("stacks", True),
    "--no-preload": ("preload", False),
}
_VALUES = ("--folder", "--timeout", "--json", "--save", "--html", "--markdown")


def parse(arguments: Sequence[str]) -> tuple[list[str], Options] | None:
    """None leaves it to `commands.run`, which knows every option and words every error."""
    rest = list(arguments)
    given: dict[str, Any] = {}
    while rest and rest[0].startswith("-") and (word := rest.pop(0)) != "--":
        if word in _SWITCHES:
            given.update([_SWITCHES[word]])
        elif word in _VALUES and rest:
            given[word[2:]] = rest.pop(0)
        else:
            return None
    if "timeout" in given:
        try:
            given["timeout"] = float(given["timeout"])
        except ValueError:
            return None
    options = Options(**given)
    may_be_wrong = len(options.files) > 1 or not given.get("timeout", 1) > 0
    return None if may_be_wrong or not rest else (rest, options)
