"""A dump's `pg_status`: how far each group had come, by the process's own id for the group.

The older NCCL backend counts a group's collectives, or its sends and receives if one came last.
The hook, and Gloo from 2.15, count all calls together.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rankle.frameworks.torch.readers.entries import Entry, Fields, count_of, text_of


@dataclass(frozen=True)
class Status:
    enqueued: int | None
    completed: int | None


def statuses_of(document: Fields) -> dict[int, Status]:
    found = document.get("pg_status")
    return {
        group: Status(
            *(_number(each.get(f"last_{k}_collective")) for k in ("enqueued", "completed"))
        )
        for key, each in (found.items() if isinstance(found, dict) else ())
        if isinstance(each, dict) and (group := _number(key)) is not None
    }


def _number(value: object) -> int | None:
    """JSON has them as text."""
    text = text_of(value)
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else count_of(value)


def show_later_calls(statuses: Mapping[int, Status], entries: Sequence[Entry]) -> bool:
    """Whether a group has issued more than its entries show, and not finished it."""
    reached: dict[int | None, int] = {}
    for entry in entries:
        group, every = (count_of(entry.source.get(name)) for name in ("pg_id", "op_id"))
        reached[group] = max(reached.get(group, 0), entry.sequence, entry.exchanges, every or 0)
    return any((s.enqueued or 0) > reached.get(n, s.enqueued or 0) for n, s in statuses.items())


def finished_calls(
    document: Fields, statuses: Mapping[int, Status], entries: Sequence[Entry]
) -> tuple[tuple[str, int], ...]:
    """For each group whose name can be told, and in which nothing unlisted is unfinished."""
    listed = {count_of(entry.source.get("pg_id")): entry.group for entry in entries}
    names = _names_by_order(document, statuses)
    if any(names.get(number, name) != name for number, name in listed.items()):
        names = {}
    names |= listed
    calling = {entry.group for entry in entries if not entry.point_to_point}
    has_version = document.get("comm_lib_version") or document.get("nccl_version")
    from_zero = entries[0].is_hooked if entries else not has_version and "" not in _config(document)
    return tuple(
        (name, status.completed + from_zero)
        for number, status in statuses.items()
        if status.completed is not None and (name := names.get(number))
        if name in calling or (status.enqueued == status.completed and number not in listed)
    )


def _config(document: Fields) -> Fields:
    config = document.get("pg_config")
    return config if isinstance(config, dict) else {}


def _names_by_order(document: Fields, statuses: Mapping[int, Status]) -> dict[int | None, str]:
    """Ids and numeric names both rise as groups are made, and each list has the used ones."""
    names = [_number(name) for name in _config(document)]
    numeric = sorted(name for name in names if name is not None)
    if not len(numeric) == len(names) == len(statuses):
        return {0: "0"}
    return dict(zip(sorted(statuses), map(str, numeric), strict=True))
