"""Turns the entries of one Flight Recorder dump into a rank's history.

Nothing in a dump is trusted to have its type or a sensible size.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from rankle.frameworks import torch
from rankle.knowledge import catalog, secrets
from rankle.model.snapshot import DEFAULT_GROUP, Collective, History
from rankle.model.threads import Call, CallKind, Frame, Thread

STAND_IN = -1
"""The id of a thread that stands for a rank's unfinished calls."""

KEPT = 128
_MOST_KEPT = 4096
_MOST_TENSORS, _MOST_DIMENSIONS, _MOST_FRAMES, _LONGEST_TEXT = 64, 8, 64, 300
_EXCHANGE = re.compile(r"(send|recv)(?: \d+(?:->|<-)(\d{1,7})$)?")
_NEEDS_NEIGHBOURS = re.compile(r"send|recv|coalesced|^$")
_SCALAR_TYPES = "Byte Char Short Int Long Half Float Double ComplexHalf ComplexFloat ComplexDouble"
"""The first of c10's enumeration, in its order. The later ones have their dtype's name."""
_DTYPES = {name: torch.dtype_name(code) for code, name in enumerate(_SCALAR_TYPES.split())}

MembersOf = Callable[[str], tuple[int, ...]]


@dataclass(slots=True)
class Entry:
    """What is needed of every entry. The rest is decoded for the few that are kept."""

    fields: dict[Any, Any]
    group: str
    backend: str
    operation: str
    sequence: int
    exchanges: int
    point_to_point: bool
    finished: bool
    batched: bool = False


def text_of(value: object) -> str:
    return _encodable(value[: 4 * _LONGEST_TEXT]) if isinstance(value, str) else ""


@lru_cache(maxsize=4096)
def _encodable(text: str) -> str:
    return secrets.excerpt(text.encode(errors="replace").decode(), _LONGEST_TEXT)


def count_of(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 1 << 63 else None


def _items(value: object, most: int) -> list[object]:
    return list(value[:most]) if isinstance(value, list | tuple) else []


@lru_cache(maxsize=4096)
def _split_name(name: str) -> tuple[str, str]:
    backend, operation = torch.split_profiling_name(name)
    return backend, "barrier" if operation == "all_reduce_barrier" else operation


def without_old_calls(items: list[Any], kept: int) -> list[Any]:
    """Leaves out what `history_of` would, where that can be told without decoding it."""
    old = items[1:-kept]
    try:
        names = {item["profiling_name"] for item in items}
        states = {(item["retired"], item["state"] == "completed") for item in old}
        lasts = {(item["pg_id"], item["profiling_name"]): at for at, item in enumerate(old)}
    except (TypeError, LookupError):
        return items
    # Sends, receives and batches are understood only beside their neighbours.
    if not old or any(_NEEDS_NEIGHBOURS.search(text_of(name)) for name in names):
        return items
    is_gloo = all(text_of(name).startswith("gloo:") for name in names)
    if not all(retired is True if is_gloo else completed for retired, completed in states):
        return items
    return [items[0], *(old[at] for at in sorted(lasts.values())), *items[-kept:]]


def read_entries(items: Sequence[object], rank: int | None) -> list[Entry]:
    """Leaves out what is no entry."""
    entries = [entry for item in items if (entry := _entry(item, rank))]
    # NCCL may retire a call that it has given up on. Gloo's state never leaves "scheduled".
    with_states = {e.backend for e in entries if e.fields.get("state") == "completed"}
    for entry in entries:
        if entry.backend in with_states:
            entry.finished = entry.fields.get("state") == "completed"
    return entries


def _entry(fields: object, rank: int | None) -> Entry | None:
    if not isinstance(fields, dict):
        return None
    backend, operation = _split_name(text_of(fields.get("profiling_name")))
    sequence = count_of(fields.get("collective_seq_id", fields.get("seq_id")))
    if not operation or sequence is None:
        return None
    finished = fields.get("retired") is True
    exchanges = count_of(fields.get("p2p_seq_id")) or 0
    is_exchange = fields.get("is_p2p") is True or operation.startswith(("send", "recv"))
    group = _group(fields, rank)
    return Entry(fields, group, backend, operation, sequence, exchanges, is_exchange, finished)


def _group(fields: dict[Any, Any], rank: int | None) -> str:
    group = fields.get("process_group")
    if isinstance(group, list | tuple) and group:
        group = DEFAULT_GROUP if group[-1] == "default_pg" else group[0]
    # Without a name there is only the id, and each process counts its groups for itself.
    if name := text_of(group):
        return name
    own_id = count_of(fields.get("pg_id"))
    return f"{own_id} of rank {rank}" if own_id else DEFAULT_GROUP


def fold_batches(entries: Sequence[Entry], *, wrapped: bool) -> list[Entry]:
    """NCCL follows the calls of a batch with one entry, `coalesced`, that has their state."""
    folded: list[Entry] = []
    open_batches: dict[str, list[Entry]] = {}
    for entry in entries:
        batch, numbers = open_batches.get(entry.group), (entry.sequence, entry.exchanges)
        if not batch or (batch[0].sequence, batch[0].exchanges) != numbers:
            batch = open_batches[entry.group] = []
        if entry.operation != "coalesced":
            batch.append(entry)
            folded.append(entry)
            continue
        for part in batch:
            part.finished, part.batched = entry.finished, True
        # Alone at the start of the ring, it has lost the calls that give it its name.
        if not batch and (folded or not wrapped):
            folded.append(entry)
        del open_batches[entry.group]
    return _one_for_each_number(folded)


def _one_for_each_number(entries: list[Entry]) -> list[Entry]:
    kept: list[Entry] = []
    later: dict[tuple[str, str], Entry] = {}
    for entry in reversed(entries):
        if not entry.point_to_point and entry.backend != "gloo":
            following = later.get((entry.group, entry.backend))
            if following and following.sequence == entry.sequence:
                following.batched = True
                continue
            # A communicator runs its calls in order, whether or not anyone noted their end.
            entry.finished |= bool(following and following.finished)
            later[entry.group, entry.backend] = entry
        kept.append(entry)
    return kept[::-1]


def renumber(entries: Sequence[Entry]) -> bool:
    """Older releases count sends and receives among the collectives, so that ranks' numbers drift.

    Takes them out again, and returns whether there were any.
    """
    last: dict[tuple[str, str], int] = {}
    drift: dict[tuple[str, str], int] = defaultdict(int)
    for entry in entries:
        key = entry.group, entry.backend
        # The ring may begin anywhere, but a group's first call has the number 1.
        before = last.get(key, 0 if entry.sequence == 1 else entry.sequence)
        last[key] = entry.sequence
        if entry.point_to_point:
            drift[key] += entry.sequence > before
        else:
            entry.sequence -= drift[key]
    return any(drift.values())


def history_of(
    entries: Sequence[Entry], members_of: MembersOf, issued: int, most: int, *, wrapped: bool
) -> History:
    """Keeps the latest calls, the oldest unfinished ones, and the last of each group."""
    lasts = {(e.group, e.backend, e.point_to_point): index for index, e in enumerate(entries)}
    unfinished = [index for index, entry in enumerate(entries) if not entry.finished]
    latest = range(len(entries))[-most:]
    kept = sorted({*list(lasts.values())[:_MOST_KEPT], *unfinished[:_MOST_KEPT], *latest})
    places: dict[tuple[int, ...], Frame | None] = {}
    calls = []
    for index in kept:
        entry = entries[index]
        # A pickle shares its frames between entries, so most stacks have been met before.
        stack = tuple(map(id, _items(entry.fields.get("frames"), _MOST_FRAMES)))
        if stack not in places:
            places[stack] = _own_frame(_frames(entry))
        calls.append(_collective(entry, members_of, places[stack]))
    return History(tuple(calls), issued, wrapped)


def stand_in(entries: Sequence[Entry], members_of: MembersOf) -> Thread | None:
    """A thread that waits where the oldest unfinished call was issued."""
    if (entry := next((each for each in entries if not each.finished), None)) is None:
        return None
    call = Call(CallKind.PENDING, entry.operation.partition(" ")[0])
    if not entry.batched and (peer := _peer(entry, members_of)) is not None:
        kind = CallKind.SEND if call.operation == "send" else CallKind.RECEIVE
        call = Call(kind, call.operation, entry.group, peer=peer)
    return Thread(STAND_IN, python=_frames(entry), call=call)


def _peer(entry: Entry, members_of: MembersOf) -> int | None:
    """Global. The entry has the peer's number within the group."""
    if not (match := _EXCHANGE.match(entry.operation)) or not match[2]:
        return None
    index = int(match[2])
    if entry.group == DEFAULT_GROUP:
        return index
    members = members_of(entry.group)
    return members[index] if index < len(members) else None


def _collective(entry: Entry, members_of: MembersOf, place: Frame | None) -> Collective:
    operation, fields = entry.operation, entry.fields
    if (peer := _peer(entry, members_of) if entry.point_to_point else None) is not None:
        operation = f"{'send to' if operation.startswith('send') else 'recv from'} rank {peer}"
    # One part does not describe a batch, and only a scatter's root has real inputs.
    described = not entry.batched and operation != "scatter"
    names = _items(fields.get("input_dtypes"), _MOST_TENSORS * described)
    created = count_of(fields.get("time_created_ns"))
    return Collective(
        group=entry.group,
        sequence=entry.exchanges if entry.point_to_point else entry.sequence,
        operation=operation,
        backend=entry.backend,
        finished=entry.finished,
        point_to_point=entry.point_to_point,
        shapes=_shapes(fields.get("input_sizes")) if described else (),
        dtypes=_dtypes(tuple(map(text_of, names))),
        issued_at=created / 1e9 if created else None,
        place=place,
        peer=peer,
    )


@lru_cache(maxsize=1024)
def _dtypes(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(_DTYPES.get(name, name.lower()) for name in names) if all(names) else ()


def _shapes(sizes: object) -> tuple[tuple[int, ...], ...]:
    """Nothing unless they are whole: a part would make equal sizes look different."""
    if not isinstance(sizes, list | tuple) or len(sizes) > _MOST_TENSORS:
        return ()
    for shape in sizes:
        is_shape = isinstance(shape, list | tuple) and len(shape) <= _MOST_DIMENSIONS
        if not is_shape or None in map(count_of, shape):
            return ()
    return _shared(tuple(map(tuple, sizes)))


@lru_cache(maxsize=1024)
def _shared(shapes: tuple[tuple[int, ...], ...]) -> tuple[tuple[int, ...], ...]:
    return shapes


_frame = lru_cache(maxsize=4096)(Frame)
_own_frame = lru_cache(maxsize=1024)(catalog.own_frame)


def _frames(entry: Entry) -> tuple[Frame, ...]:
    """The Python frames. With TORCH_NCCL_TRACE_CPP_STACK there are native ones between them."""
    return tuple(
        _frame(text_of(each.get("name")) or "??", file, count_of(each.get("line")))
        for each in _items(entry.fields.get("frames"), _MOST_FRAMES)
        if isinstance(each, dict) and (file := text_of(each.get("filename")))
        if not file.endswith((".c", ".cc", ".cpp", ".h", ".hpp", "??"))
    )
