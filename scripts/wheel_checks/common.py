"""Checks that are alike for any library: the names of its functions, and its messages."""

import re
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from rankle.collect.native import elf
from rankle.knowledge import plugins

OK, NOTE, FAILED = "ok", "note", "FAIL"
Result = tuple[str, str]

_CHOICE = re.compile(r"(?<!\\)\((?:\?:)?((?:[^()\\]|\\.)*\|(?:[^()\\]|\\.)*)\)(?![?*+{])")
_PLAIN_GROUP = re.compile(r"(?<!\\)\(((?:[^()|\\]|\\.)*)\)")


def verdict(is_good: object, text: str) -> Result:
    return OK if is_good else FAILED, text


def output_of(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    return done.stdout


def symbols(library: Path) -> list[tuple[int, str, str]]:
    """Each one's address, nm's letter for its kind, and its demangled name."""
    lines = output_of("nm", "--no-sort", "--demangle", "--defined-only", library).splitlines()
    return [(int(line[:16], 16), line[17], line[19:300]) for line in lines]


def section(library: Path, name: str) -> bytes:
    extent = (elf.ask(str(library), elf.Elf.sections) or {}).get(name, range(0))
    with library.open("rb") as file:
        file.seek(extent.start)
        return file.read(len(extent))


def rests() -> list[str]:
    return [each for known in plugins.frameworks().values() for each in known.native_rests]


def patterns_in(*modules: ModuleType) -> list[str]:
    """The compiled ones among their variables, and those that their frameworks declare."""

    def within(value: object) -> Iterator[str]:
        if isinstance(value, re.Pattern):
            yield value.pattern
        elif isinstance(value, tuple):
            for each in value:
                yield from within(each)

    found = []
    for module in modules:
        known = module.FRAMEWORK
        found += [*known.native_rests, *known.device_waits, *within(tuple(vars(module).values()))]
    return list(dict.fromkeys(found))


def alternatives(pattern: str) -> list[str]:
    """`a(b|c)` gives `ab` and `ac`, so that one name that is gone does not hide behind another."""

    def expand(text: str) -> list[str]:
        # The choices are sought from the inside, so other groups are put out of the way.
        text = _PLAIN_GROUP.sub("\0\\1\1", text)
        if not (choice := _CHOICE.search(text)):
            return [text] if re.search(r"(?<!\\)\(", text) else text.split("|")
        before, after = text[: choice.start()], text[choice.end() :]
        return [each for option in choice[1].split("|") for each in expand(before + option + after)]

    restored = (each.replace("\0", "(").replace("\1", ")") for each in expand(pattern))
    return list(dict.fromkeys(restored))


def check_functions(pattern: str, functions: Iterable[str], otherwise: str = FAILED) -> Result:
    """It fails only if nothing matches, since a pattern also serves other releases."""
    matching = list(filter(re.compile(pattern).search, functions))
    if not matching:
        return otherwise, f"no function matches {pattern}"
    lacking = [
        each for each in alternatives(pattern) if not any(re.search(each, f) for f in matching)
    ]
    if lacking:
        return NOTE, f"functions match {pattern[:40]}..., but none {' or '.join(lacking)}"
    return OK, f"functions match {pattern}"


def check_messages(framework: str, text: bytes, otherwise: str = FAILED) -> Iterator[Result]:
    """Some triggers are of other releases, or are put together as they are printed."""
    text = text.lower()
    for reader in dict(plugins.hooks("readers", "TEXT_READERS"))[framework]:
        triggers = list(dict.fromkeys(reader.triggers))
        lacking = [each for each in triggers if each.lower().encode() not in text]
        status = OK if not lacking else otherwise if lacking == triggers else NOTE
        count = f"{len(triggers) - len(lacking)} of {len(triggers)}"
        yield (
            status,
            f"{reader.__name__} finds {count} triggers" + f", not {lacking}" * bool(lacking),
        )
