"""Dumps of PyTorch's Flight Recorder."""

import contextlib
import itertools
import json
import re
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from rankle.frameworks.torch.entries import (
    KEPT,
    MembersOf,
    fold_batches,
    relate_exchanges,
    renumber,
)
from rankle.frameworks.torch.readers import counters
from rankle.frameworks.torch.readers import entries as recorded
from rankle.frameworks.torch.readers.entries import Entry, count_of, text_of
from rankle.model.snapshot import DEFAULT_GROUP, Gap, GapKind, Group, History
from rankle.readers.evidence import Evidence, Origin
from rankle.readers.files.pickles import Cut
from rankle.readers.reader import BadInput

KEYS = ("profiling_name", "pg_config", "pg_status", "comm_lib_version")
MOST_ENTRIES = 200_000
_LARGE_JOB, _KEPT_IN_LARGE_JOB = 256, 32
_LARGEST_WORLD = 1_000_000
_MEMBER_LIST_BYTES = 8 << 20
_SECTIONS = ("pg_config", "pg_status", "comm_lib_version", "nccl_version")
_TRAILING_NUMBER = re.compile(r"(?<!\d)(\d{1,6})(?:\.[A-Za-z]\w{0,7}){0,3}$")
_BETWEEN_ENTRIES = re.compile(r"[\s,]*")
_COPY_AGAIN = "copy it again, or take that rank's stack with `py-spy dump --native`"

Document = dict[Any, Any]


def read_pickled(value: object, origin: Origin, evidence: Evidence, among: int) -> bool:
    if isinstance(value, Cut):
        return _read(_salvaged(value), origin, evidence, is_cut=True)
    kept = KEPT if among <= _LARGE_JOB else _KEPT_IN_LARGE_JOB
    return _read(value, origin, evidence, is_cut=False, kept=kept)


def read_json(document: object, origin: Origin, evidence: Evidence) -> bool:
    return _read(document, origin, evidence, is_cut=False)


def read_cut_json(text: str, origin: Origin, evidence: Evidence) -> bool:
    decoder = json.JSONDecoder()
    entries: list[object] = []
    document: Document = {"entries": entries}
    for name in _SECTIONS:
        if match := re.search(rf'"{name}"\s*:\s*', text):
            with contextlib.suppress(ValueError, RecursionError):
                document[name] = decoder.raw_decode(text, match.end())[0]
    is_cut = True
    if match := re.search(r'"entries"\s*:\s*\[', text):
        at = match.end()
        with contextlib.suppress(ValueError, RecursionError):
            while len(entries) <= MOST_ENTRIES and (between := _BETWEEN_ENTRIES.match(text, at)):
                if text.startswith("]", between.end()):
                    is_cut = False
                    break
                entry, at = decoder.raw_decode(text, between.end())
                entries.append(entry)
    if not _read(document, origin, evidence, is_cut=is_cut):
        return False
    if not is_cut:
        why = "it is cut short after its last entry, so its groups may be unknown"
        evidence.gaps.append(Gap(origin.source, why, "copy it again"))
    return True


def _salvaged(cut: Cut) -> Document:
    """An entry gets its fields all at once, so one that has a name is whole."""
    document: Document = {}
    for level in cut.levels:
        for item, following in itertools.pairwise([*level, None]):
            if isinstance(item, str) and item in (*_SECTIONS, "entries"):
                document.setdefault(item, following)
            elif isinstance(item, dict) and "entries" in item:
                return item
    stored = document.get("entries")
    items = itertools.chain(stored if isinstance(stored, list) else (), *cut.levels)
    entries = {id(each): each for each in items if _is_entry(each)}
    return document | {"entries": list(entries.values())}


def _is_entry(item: object) -> bool:
    return isinstance(item, dict) and "profiling_name" in item


def _read(
    value: object, origin: Origin, evidence: Evidence, *, is_cut: bool, kept: int = KEPT
) -> bool:
    # The first releases dumped the entries alone.
    document = value if isinstance(value, dict) else {"entries": value}
    items = document.get("entries")
    items = items if isinstance(items, list) else []
    if not (any(map(_is_entry, items[:8])) or "pg_config" in document or "pg_status" in document):
        return False
    if len(items) > MOST_ENTRIES:
        raise BadInput(f"has more than {MOST_ENTRIES:,} entries, the limit for a dump")
    members_of = _member_lists(document)
    origin = replace(origin, rank=_rank(origin, members_of(DEFAULT_GROUP)))
    speaker = evidence.speaker(origin)
    # Gloo files the ranks of its latest group under "", whichever group that is.
    known = (*members_of(DEFAULT_GROUP), *members_of(""), min(origin.rank or 0, _LARGEST_WORLD))
    evidence.world_size = max(evidence.world_size or 0, max(known) + 1)
    needed = items if is_cut else recorded.without_old_calls(items, kept)
    entries = recorded.read_entries(needed, origin.rank)
    held = len(entries) + len(items) - len(needed)
    version = text_of(document.get("comm_lib_version") or document.get("nccl_version"))
    if version and (library := next((e.backend for e in entries if e.backend != "gloo"), None)):
        speaker.versions[library] = version

    numbers = [count_of(entry.source.get("record_id")) for entry in entries[:1] + entries[-1:]]
    first, last = (numbers[0] or 0, numbers[-1] or 0) if numbers else (0, 0)
    issued = max(last + 1, held) if entries else 0
    statuses = counters.statuses_of(document)
    counts = counters.finished_calls(document, statuses, entries)
    # A dump of the active entries alone lacks the finished calls, as a ring that has wrapped does.
    unlisted = {group for group, _ in counts}.difference(entry.group for entry in entries)
    wrapped = first > 0 or issued > held or bool(unlisted)
    doubt = _doubt(statuses, entries, is_cut=is_cut, is_damaged=held < len(items))
    entries = fold_batches(entries, wrapped=wrapped)
    if renumber(entries) and wrapped:
        why = "its release numbers sends among the collectives, and the first ones are overwritten"
        advice = "raise TORCH_FR_BUFFER_SIZE, or use a later PyTorch"
        doubt, entries = (why, advice, GapKind.MISSING), []
    if doubt:
        evidence.gaps.append(Gap(origin.source, *doubt))
        evidence.add_event("recorder.incomplete", origin, 0, doubt[0])
    if origin.rank is None:
        why = "a dump does not hold its rank, and this file's name does not end in one"
        advice = "name each dump after its rank: rank_0"
        evidence.gaps.append(Gap(origin.source, why, advice, GapKind.MISSING))
    if entries or not doubt:
        relate_exchanges(entries, recorded.frames_of, wrapped=wrapped)
        calls = recorded.calls_of(entries, members_of, kept)
        wrapped |= not entries and any(each.enqueued for each in statuses.values())
        speaker.history = History(calls, issued, wrapped, counters=counts if wrapped else ())
        names = dict.fromkeys([DEFAULT_GROUP, *(call.group for call in calls)])
        speaker.groups = tuple(Group(name, members_of(name)) for name in names if members_of(name))
    # With calls missing, the rank would seem absent from them, and could close a false cycle.
    if not doubt and (thread := recorded.stand_in(entries, members_of)):
        speaker.threads.setdefault(thread.tid, thread)
    return True


def _doubt(
    statuses: dict[int, counters.Status], entries: list[Entry], *, is_cut: bool, is_damaged: bool
) -> tuple[str, str, GapKind] | None:
    """Why the rank may have issued later calls than these, and what to do about it."""
    if is_cut:
        why = f"it is cut short; {len(entries)} whole entries were read"
        return why, _COPY_AGAIN, GapKind.UNREAD
    if is_damaged:
        return "some of its entries are damaged", _COPY_AGAIN, GapKind.UNREAD
    if not entries:
        # Without entries, only the counters can show that no call is unfinished.
        if statuses and all((s.enqueued or 0) == (s.completed or 0) for s in statuses.values()):
            return None
        advice = "set TORCH_FR_BUFFER_SIZE=2000 (TORCH_NCCL_TRACE_BUFFER_SIZE in older releases)"
        why = "it has no entries: the recorder was off, or no call had been made"
        return why, advice, GapKind.MISSING
    if counters.show_later_calls(statuses, entries):
        why = "its counters show later calls than its entries do"
        return why, "dump it again, with all entries", GapKind.MISSING
    return None


def _rank(origin: Origin, world: tuple[int, ...]) -> int | None:
    if origin.rank is not None:
        return origin.rank
    match = _TRAILING_NUMBER.search(origin.source.rpartition("/")[2][-80:])
    # The number may just as well be a job's or a process's.
    return int(match[1]) if match and (not world or int(match[1]) in world) else None


def _member_lists(document: Document) -> MembersOf:
    config = document.get("pg_config")
    groups = config if isinstance(config, dict) else {}
    budget = _MEMBER_LIST_BYTES

    @cache
    def members_of(name: str) -> tuple[int, ...]:
        nonlocal budget
        group = groups.get(name)
        ranks = group.get("ranks") if isinstance(group, dict) else None
        if not isinstance(ranks, str | list) or (budget := budget - len(ranks)) < 0:
            return ()
        return _parse_ranks(ranks if isinstance(ranks, str) else str(list(map(count_of, ranks))))

    return members_of


@lru_cache(maxsize=64)
def _parse_ranks(text: str) -> tuple[int, ...]:
    """Kept, so that a thousand dumps share one tuple."""
    ranks = tuple(dict.fromkeys(map(int, re.findall(r"[0-9]{1,9}", text))))
    return ranks if max(ranks, default=0) < _LARGEST_WORLD else ()
