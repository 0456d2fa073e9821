"""Masks credentials in text from a job, so that snapshots and reports can be shared."""

import re
import shlex
from collections.abc import Sequence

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


def mask(text: str) -> str:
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
