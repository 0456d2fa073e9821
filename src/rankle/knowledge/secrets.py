"""Masks credentials in text from a job, so that snapshots and reports can be shared."""

import itertools
import re
import shlex
import threading
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, cast

import msgspec

from rankle.model.snapshot import Group, History

MASK = "***"

# `token` must end the name: `--tokenizer` and `max_tokens` are no secrets.
_NAME = (
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|authorization|auth|signature|sig"
    r"|(?:api|access|secret|private|auth|license|account|wandb)[_.-]?key(?:[_-]?id)?)"
)
_VALUE = r"""(?:"[^"\n]*"|'[^'\n]*'|(?:(?:bearer|basic) )?[^\s"'&,;)]+)"""
_SECRET_FLAG = re.compile(rf"--?(?:[\w.-]*{_NAME}|key)", re.IGNORECASE)
_PATTERNS = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"""({_NAME}["']?\]?[ \t]*[=:](?![=:])[ \t]*){_VALUE}""",
        rf"((?<!\S)--?[\w.-]{{0,40}}{_NAME}[ \t]+)(?!-){_VALUE}",
        r"(://)[^\s/@]+(?=@)",
        r"(\bbearer )[\w.~+/=-]{8,}",
        r"()\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abprs]-|wandb_v1_)[\w-]{16,}",
        r"()\b(?-i:A[KS]IA[0-9A-Z]{16})\b",
        r"()\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+",
    )
)


_SECRET_VARIABLE = re.compile(rf"(?:{_NAME}|_key|_pass|_pwd|_pat)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^\s/@:]*:([^\s/@]+)@")
# Masking a short word, a number or a path wherever it stands would ruin a report.
_TOO_COMMON = re.compile(r".{0,7}|[a-z_]{0,11}|[\d.]{0,11}|[/~.].*", re.DOTALL)
_known: tuple[str, ...] = ()
_learning = threading.Lock()
Value = TypeVar("Value")


def learn(environment: Mapping[str, str], arguments: Sequence[str] = ()) -> None:
    """From now on a process's own secrets are masked wherever they stand, whatever their shape."""
    global _known
    pairs = [word.partition("=")[::2] for word in arguments]
    pairs += [pair for pair in itertools.pairwise(arguments) if pair[0].startswith("-")]
    values = {value for name, value in environment.items() if _SECRET_VARIABLE.search(name)}
    values |= {value for name, value in pairs if _SECRET_FLAG.fullmatch(f"-{name.lstrip('-')}")}
    values.update(_URL_PASSWORD.findall(" ".join([*environment.values(), *arguments])))
    values = {value for value in values if not (_TOO_COMMON.fullmatch(value) or value[:2] == "--")}
    with _learning:
        _known = tuple(sorted({*_known, *values}, key=len, reverse=True))


def masked(record: Value) -> Value:
    """With all the text in it masked, however deep."""
    done: dict[str, str] = {}

    def visit(value: Any) -> Any:
        if type(value) is str:
            return done.get(value) or done.setdefault(value, mask(value))
        # Its calls are many, and their readers mask the little text that they hold.
        if isinstance(value, msgspec.Struct) and not isinstance(value, History | Group):
            old = msgspec.structs.astuple(value)
            new = tuple(map(visit, old))
            return value if new == old else type(value)(*new)
        if isinstance(value, tuple):
            new = tuple(map(visit, value))
            return value if new == value else new
        if isinstance(value, dict):
            return {name: visit(item) for name, item in value.items()}
        return value

    return cast(Value, visit(record))


def mask(text: str) -> str:
    for value in _known:
        text = text.replace(value, MASK)
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def excerpt(text: str, longest: int) -> str:
    """Masks past the cut, so that a secret which straddles it is still recognised."""
    return mask(text[: 4 * longest])[:longest]


def mask_command(arguments: Sequence[str]) -> str:
    words = [
        MASK if _SECRET_FLAG.fullmatch(before) and not word.startswith("--") else mask(word)
        for before, word in zip(["", *arguments], arguments, strict=False)
    ]
    return shlex.join(words)
