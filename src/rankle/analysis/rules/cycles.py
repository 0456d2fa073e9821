"""Findings for waits that form a cycle."""

from collections import defaultdict

from rankle.analysis.findings import phrases
from rankle.analysis.findings.root import Cause, Explanation
from rankle.analysis.graph.nodes import Actor, Anyone, Meeting
from rankle.analysis.rules.divergence import branch_facts, minority
from rankle.frameworks.mpi.rules.cycles import explain_mpi_cycle
from rankle.knowledge import cpython
from rankle.knowledge.framework import any_at
from rankle.model.report import Verdict
from rankle.model.threads import CallKind, Gil, WaitKind
from rankle.model.wording import listed, name_ranks, ranks_do

_LOCKS = (WaitKind.LOCK, WaitKind.MUTEX, WaitKind.FILE_LOCK)
_EXCHANGES = (CallKind.SEND, CallKind.RECEIVE)


def explain_cycle(cause: Cause) -> Explanation:
    for rule in (
        _gil,
        _full_pipe,
        _lock_across_call,
        _locks,
        _new_group,
        explain_mpi_cycle,
        _exchanges,
        _groups,
        _store,
        _pool,
        _never_woken,
        _at_exit,
    ):
        if explanation := rule(cause):
            return explanation
    first = min(cause.actors, key=lambda actor: actor.wait_kind in (WaitKind.JOIN, WaitKind.CHILD))
    return _deadlock(
        cause,
        "wait-cycle",
        f"{phrases.name(first)} {cause.doing(first)}, and the waits lead back to it",
        "break the cycle: one of these waits must move after the step that the next one needs",
    )


def _deadlock(cause: Cause, code: str, headline: str, advice: str, *facts: str) -> Explanation:
    return Explanation(code, Verdict.DEADLOCK, headline, advice, cause.ranks, facts)


def _waiting_for(cause: Cause, *kinds: WaitKind) -> list[Actor]:
    return [a for a in cause.actors if a.wait_kind in kinds and not a.blocked_call]


def _holders(cause: Cause, waiter: Actor) -> list[Actor]:
    return [node for node in cause.graph.blamed_by(waiter) if isinstance(node, Actor)]


def _in_calls(cause: Cause, *kinds: CallKind) -> list[Actor]:
    return [a for a in cause.actors if (call := a.blocked_call) and call.kind in kinds]


def _taken_facts(cause: Cause) -> list[str]:
    return [
        f"{phrases.name(holder)} took {wait.what} at {phrases.position(wait.taken_at)}"
        for waiter in _waiting_for(cause, *_LOCKS)
        if (wait := waiter.thread.wait) and wait.taken_at
        for holder in _holders(cause, waiter)[:1]
    ]


def _gil(cause: Cause) -> Explanation | None:
    waiters = _waiting_for(cause, WaitKind.GIL)
    holder = next(iter(_holders(cause, waiters[0])), None) if waiters else None
    if holder is None or holder.thread.gil is not Gil.HOLDS:
        return None
    who = phrases.name(holder)
    starved = listed([phrases.name(waiter, beside=holder) for waiter in waiters], 2)
    if holder.wait_kind is WaitKind.MUTEX:
        headline = f"{who} holds the GIL while waiting for a mutex whose owner needs the GIL"
        advice = "release the GIL before taking this mutex, and never ask for the GIL under it"
    else:
        action = cause.doing(holder).removesuffix(phrases.KEEPING_THE_GIL)
        headline = f"{who} holds the GIL and {action}, while {starved} cannot go on without the GIL"
        advice = (
            "release the GIL around this wait (`Py_BEGIN_ALLOW_THREADS`, "
            "`py::gil_scoped_release`, or `ctypes.CDLL` in place of `PyDLL`)"
        )
    guessed = holder.wait_kind in (WaitKind.NATIVE, WaitKind.SPIN)
    facts = ["what should end the holder's wait is not recorded; no other thread can run"] * guessed
    first = [(holder, holder.frame)] if holder.frame else []
    return Explanation(
        "gil-deadlock", Verdict.DEADLOCK, headline, advice, cause.ranks, facts, first
    )


def _full_pipe(cause: Cause) -> Explanation | None:
    for writer in _waiting_for(cause, WaitKind.PIPE_WRITE):
        readers = sorted(_holders(cause, writer), key=lambda a: a.process is writer.process)
        if readers:
            return _deadlock(
                cause,
                "full-pipe",
                f"{phrases.name(writer)} is blocked on a full pipe that "
                f"{phrases.name(readers[0])} does not read",
                "read the pipe or queue before you wait: use `communicate()` or `subprocess.run`, "
                "drain a queue before `join()`, or send the output to a file",
            )
    return None


def _lock_across_call(cause: Cause) -> Explanation | None:
    for waiter in _waiting_for(cause, *_LOCKS):
        for holder in _holders(cause, waiter):
            if (call := holder.blocked_call) and (wait := waiter.thread.wait):
                on_file = wait.kind is WaitKind.FILE_LOCK
                lock = f"the lock on {wait.what}" if on_file else wait.what
                blocked = {a.rank or 0 for a in _waiting_for(cause, wait.kind)}
                return Explanation(
                    "file-lock-across-collective" if on_file else "lock-across-collective",
                    Verdict.DEADLOCK,
                    f"{phrases.name(holder)} holds {lock} across `{call.operation}`, which "
                    f"{name_ranks(blocked)} cannot reach without that lock",
                    "release the lock before the call",
                    cause.ranks,
                    _taken_facts(cause),
                    [(holder, holder.frame)] if holder.frame else [],
                )
    return None


def _locks(cause: Cause) -> Explanation | None:
    waiters = _waiting_for(cause, *_LOCKS)
    if not waiters:
        return None
    facts, first = _taken_facts(cause), waiters[0]
    locks = list(dict.fromkeys(a.thread.wait.what for a in waiters if a.thread.wait))
    if _holders(cause, first) == [first]:
        return _deadlock(
            cause,
            "self-deadlock",
            f"{phrases.name(first)} waits for {locks[0]}, which it already holds",
            "release the lock before this call, or make it reentrant (`threading.RLock`); "
            "a finalizer or a signal handler must take no lock",
            *facts,
        )
    if len(waiters) < len(cause.actors):
        holder = next(iter(_holders(cause, first)), first)
        headline = f"{phrases.name(first)} waits for {locks[0]}, whose holder {cause.doing(holder)}"
        return _deadlock(cause, "wait-under-lock", headline, "release the lock first", *facts)
    one_process = len({id(actor.process) for actor in waiters}) == 1
    names = [
        (phrases.thread_name(actor) if one_process else phrases.name(actor))
        + (f" in `{actor.frame.function}`" if actor.frame else "")
        for actor in waiters
    ]
    where = f"in {phrases.process_name(first.process)}, " if one_process else ""
    headline = f"{where}{listed(names, 3)} take {listed(locks, 3)} in opposite orders"
    return _deadlock(
        cause, "lock-order", headline, "take these locks in one order everywhere", *facts
    )


def _new_group(cause: Cause) -> Explanation | None:
    makers = _in_calls(cause, CallKind.NEW_GROUP)
    if not makers:
        return None
    # Ranks outside the new group pass through the call, so its count shows who made it.
    camps: dict[object, list[int]] = defaultdict(list)
    for rank, process in cause.job.ranks.items():
        camps[process.groups_created].append(rank)
    if len(camps) == 1:
        camps.clear()
        for actor in cause.actors:
            camps[actor in makers and actor.call and actor.call.members].append(actor.rank or 0)
    others = [actor for actor in cause.actors if actor not in makers]
    calling = ranks_do((actor.rank or 0 for actor in makers), "calls `new_group`")
    if others and others[0].call:
        busy = ranks_do({a.rank or 0 for a in others}, f"is in `{others[0].call.operation}`")
        headline = f"{calling} while {busy}"
        facts = branch_facts([actor.rank or 0 for actor in makers], makers[0], others[0])
    else:
        headline, facts = f"{calling}, but not for the same group", []
    counts = {n: ranks for n, ranks in camps.items() if type(n) is int}
    facts += [ranks_do(r, f"has a `new_group` count of {n - 1}") for n, r in counts.items()]
    return Explanation(
        "new-group-mismatch",
        Verdict.DEADLOCK,
        headline,
        "call `new_group` on every rank, members or not, with the same ranks and in the same order",
        minority(list(camps.values())) or cause.ranks,
        facts,
    )


def _exchanges(cause: Cause) -> Explanation | None:
    exchanging = _in_calls(cause, *_EXCHANGES)
    if not exchanging or len(_in_calls(cause, *CallKind)) < len(cause.actors):
        return None
    ranks = {actor.rank or 0 for actor in exchanging}
    advice = (
        "pair each send with a receive of the same tag, and let one side receive first; "
        "or post both with `isend` and `irecv` before waiting"
    )
    # Where a peer is unknown, every rank seems to be in the cycle, and not all need be.
    unread = any(a.call and a.call.peer is None and not a.call.any_source for a in exchanging)
    if unread and len(cause.ranks) > 2:
        headline = f"{ranks_do(ranks, 'waits to send or receive')}, and every rank is blocked"
        facts = ["the peers of these calls could not be read, so the cycle among them is unknown"]
        return Explanation("send-receive-cycle", Verdict.DEADLOCK, headline, advice, (), facts)
    if len(exchanging) == len(cause.actors) > 1:
        operations = sorted({f"`{actor.call.operation}`" for actor in exchanging if actor.call})
        headline = f"{name_ranks(ranks)} wait for each other in {listed(operations)}"
        return _deadlock(cause, "send-receive-cycle", headline, advice)
    vague = any(isinstance(node, Anyone) and len(node.ranks) > 1 for node in cause.root)
    first = exchanging[0]
    return Explanation(
        "send-receive-cycle" if vague and len(ranks) > 1 else "unmatched-send-receive",
        Verdict.DEADLOCK,
        f"{phrases.name(first)} {cause.doing(first)}, and every rank that could answer is blocked",
        advice,
        ranks if vague else cause.ranks,
        first_places=[(actor, actor.frame) for actor in exchanging if actor.frame],
    )


def _pool(cause: Cause) -> Explanation | None:
    waiters = _waiting_for(cause, WaitKind.WORKERS)
    if len(waiters) < len(cause.actors):
        return None
    task = next((a for a in waiters if not a.is_main), waiters[0])
    return Explanation(
        "pool-starved",
        Verdict.DEADLOCK,
        f"{phrases.name(task)} waits for another task of its pool, and no worker is free to run it",
        "never wait inside a task for a task of the same pool; use a second pool",
        cause.ranks,
        first_places=[(task, task.frame)] if task.frame else [],
    )


def _never_woken(cause: Cause) -> Explanation | None:
    sleepers, joiners = _waiting_for(cause, WaitKind.NATIVE), _waiting_for(cause, WaitKind.JOIN)
    if not (sleepers and joiners) or len(sleepers) + len(joiners) < len(cause.actors):
        return None
    first = sleepers[0]
    frame = first.frame or phrases.native_frame(first)
    return Explanation(
        "nobody-to-wake",
        Verdict.DEADLOCK,
        f"{phrases.name(first)} {cause.doing(first)}, and the only thread that could wake it "
        "is waiting for it to finish",
        "the wake-up was lost or never sent: test the condition under its lock, in a loop, "
        "and signal the thread before joining it",
        cause.ranks,
        first_places=[(first, frame)] if frame else [],
    )


def _store(cause: Cause) -> Explanation | None:
    askers = _in_calls(cause, CallKind.STORE)
    if not askers or len(_in_calls(cause, *CallKind)) < len(cause.actors):
        return None
    return Explanation(
        "store-key-unset",
        Verdict.DEADLOCK,
        ranks_do({actor.rank or 0 for actor in askers}, "waits for a key in the store")
        + ", and every rank that could set it is blocked",
        "set the key before the collective that its readers have yet to reach, and check its name",
        cause.ranks,
        first_places=[(actor, actor.frame) for actor in askers if actor.frame],
    )


def _at_exit(cause: Cause) -> Explanation | None:
    leaving = [a for a in cause.actors if any_at(a.thread.python[:2], cpython.SHUTDOWN)]
    staying = _waiting_for(cause, WaitKind.EVENT)
    if not (leaving and staying) or len(leaving) + len(staying) < len(cause.actors):
        return None
    thread = phrases.name(staying[0], beside=leaving[0])
    return _deadlock(
        cause,
        "thread-blocks-exit",
        f"{phrases.name(leaving[0])} has reached its end and cannot exit, "
        f"because {thread} still {cause.doing(staying[0]).partition(', which')[0]}",
        "tell that thread to stop on every path out of the program, or start it with `daemon=True`",
    )


def _groups(cause: Cause) -> Explanation | None:
    meetings = sorted((n for n in cause.root if isinstance(n, Meeting)), key=lambda m: m.present)
    if len({meeting.group for meeting in meetings}) < 2:
        return None
    parts = [
        ranks_do(m.present, f"is in `{m.operation}` on {phrases.group_name(m.group, member)}")
        for m in meetings
        for member in [cause.job.ranks.get(min(m.present, default=-1))]
    ]
    return _deadlock(
        cause,
        "group-order",
        f"ranks use their groups in different orders: {listed(parts, 3)}",
        "issue the collectives of overlapping groups in the same order on every rank, "
        "and check that no rank skips one",
    )
