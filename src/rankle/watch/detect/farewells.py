"""Makes out who an exiting process was from its own last message, since it does not wait."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import replace

from rankle.collect.discovery.job import STEP_SECONDS, Member
from rankle.collect.linux.deadline import for_each
from rankle.collect.linux.procfs import Stat
from rankle.collect.process.rank_hints import hint_from_environment
from rankle.collect.tracking import Tracked, Tracker
from rankle.knowledge import catalog, secrets
from rankle.watch.process.messages import Message

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


def introduce(tracker: Tracker, exits: Sequence[Message], now: float) -> set[int]:
    """Brings the tracker up to date on the senders. Returns the pids that it had to add.

    All are taken together, because a child's message comes before its parent's.
    """
    # A fork that ends well has nothing to add, and its variables are only its parent's.
    senders = {each.pid: each for each in exits if each.number or not each.farewell.forked}
    for pid in {each.farewell.parent for each in senders.values()} - {tracker.root, *senders}:
        _read_with_ancestors(tracker, pid, now)
    leaving: dict[int, Tracked] = {}
    for pid, message in senders.items():
        leaving[pid] = tracker.alive.get(pid) or _unseen(message)
        _describe(leaving[pid], message)
    added = set()
    for pid in senders.keys() - tracker.alive.keys():
        message, tracked = senders[pid], leaving[pid]
        above = message.farewell.parent
        parent = leaving.get(above) or tracker.alive.get(above)
        # A launcher's daemon may hand our address to processes that are not our descendants.
        is_ours = parent or above == tracker.root or message.farewell.session == os.getsid(0)
        says_something = message.number or tracked.member.hint.told
        if is_ours and says_something and not (parent and _is_helper(tracked, parent)):
            tracker.add_leaving(tracked)
            added.add(pid)
    for pid in senders.keys() & tracker.alive.keys():
        secrets.learn(senders[pid].farewell.environment, senders[pid].farewell.arguments)
    return added


def _read_with_ancestors(tracker: Tracker, pid: int, now: float) -> None:
    """The child of a rank that has not been read yet would be taken for the rank."""
    tracked = tracker.find(pid, now)
    while tracked:
        if not tracked.member.hint.is_python and now >= tracked.reopen_at:
            for_each(tracked.reopen, [now], STEP_SECONDS)
        tracked = tracker.alive.get(tracked.member.stat.parent)


def _unseen(message: Message) -> Tracked:
    farewell = message.farewell
    name = os.path.basename(farewell.arguments[0]) if farewell.arguments else ""
    stat = Stat(message.pid, name[:15], "Z", farewell.parent, farewell.forked, 0.0, 0.0, 1, 0, 0)
    uptime_then = stat.age - (time.time() - farewell.born)
    stat = replace(stat, started=int(uptime_then * _TICKS_PER_SECOND))
    return Tracked(Member(stat), farewell.born)


def _describe(tracked: Tracked, message: Message) -> None:
    member, farewell = tracked.member, message.farewell
    tracked.reopen_at = math.inf  # A process that is shutting down shows less than is known.
    member.arguments = farewell.arguments or member.arguments
    if member.hint.joined is None:
        told = hint_from_environment(farewell.environment)
        is_news = not member.hint.is_python or (told.told and not member.hint.told)
        member.hint = replace(told, is_python=True) if is_news else member.hint


def _is_helper(child: Tracked, parent: Tracked) -> bool:
    """Whether its exit status is its parent's business alone."""
    hint = parent.member.hint
    starts_ranks = hint.spawned or catalog.is_launcher(parent.member.arguments)
    return hint.is_python and not starts_ranks and child.member.hint.told == hint.told
