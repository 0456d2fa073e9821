"""Offers JSON documents and pickles to their readers."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from rankle.model.snapshot import GapKind
from rankle.readers.evidence import Evidence
from rankle.readers.files.pickles import Cut
from rankle.readers.prefixes import labelled_ranks, origin_of
from rankle.readers.reader import BadInput, JsonReader, PickleReader, from_frameworks
from rankle.readers.stacks import py_spy

JSON_START = re.compile(r'^[ \t]*(?:\{\s*"|\[\s*\{)', re.MULTILINE)
_MOST_DOCUMENTS = 4096

_Read = tuple[str | None, Callable[..., bool]]


@cache
def _json_readers() -> list[tuple[str | None, JsonReader]]:
    offered = from_frameworks("JSON_READERS", lambda each: JsonReader(**vars(each)))
    return [(None, py_spy.JSON_READER), *offered]


@cache
def pickle_readers() -> list[tuple[str, PickleReader]]:
    return from_frameworks("PICKLE_READERS", lambda each: PickleReader(**vars(each)))


def may_hold_json(head: bytes) -> bool:
    return any(f'"{key}"'.encode() in head for _, each in _json_readers() for key in each.keys)


def is_one_document(head: bytes) -> bool:
    begins = JSON_START.match(head[:4096].lstrip().decode(errors="replace"))
    return bool(begins) and head.count(b'}\n{"') < _MOST_DOCUMENTS // 4


def read_json(name: str, data: bytes, evidence: Evidence) -> bool:
    """JSON may stand among prose, and one paste may hold several ranks' documents.

    Returns false at one that is damaged, and of which no reader could make anything.
    """
    text, position, base = data.decode(errors="replace"), 0, origin_of(name)
    for _ in range(_MOST_DOCUMENTS):
        if not (match := JSON_START.search(text, position)):
            break
        start = match.start() + len(match[0]) - len(match[0].lstrip())
        ranks = labelled_ranks(text[max(position, start - 2000) : start].splitlines()[::-1])
        origins = [replace(base, rank=rank) for rank in ranks or ()] or [base]
        try:
            document, position = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError):
            reads: list[_Read] = [(owner, each.read_cut) for owner, each in _json_readers()]
            return _offer(reads, evidence, text[start:], origins[0], evidence)
        reads = [(owner, each.read) for owner, each in _json_readers()]
        for origin in origins:
            _offer(reads, evidence, document, origin, evidence)
    return True


def read_pickled(name: str, value: object, evidence: Evidence, among: int = 1) -> None:
    """Raises `BadInput`."""
    reads = [(owner, each.read) for owner, each in pickle_readers()]
    if _offer(reads, evidence, value, origin_of(name), evidence, among):
        return
    if isinstance(value, Cut):
        raise BadInput("is a pickle that is cut short, before anything of use")
    known = " or ".join(each.name for _, each in pickle_readers()) or "dump"
    raise BadInput(f"is a pickle, but no {known}", GapKind.UNRECOGNISED)


def _offer(reads: Sequence[_Read], evidence: Evidence, *arguments: object) -> bool:
    """To each reader in turn. Returns whether one of them took it."""
    for framework, read in reads:
        try:
            if read(*arguments):
                return True
        except BadInput:
            raise
        except Exception as error:
            evidence.note_failure(framework, error)
    return False
