"""Findings for waits that end at one thread, or at a rank that is not there."""

from collections import Counter, defaultdict

from rankle.analysis.findings import phrases
from rankle.analysis.findings.root import Cause, Explanation
from rankle.analysis.graph.nodes import Absentee, Actor, Fate, Meeting
from rankle.analysis.rules.divergence import branch_facts, fork_between
from rankle.analysis.rules.mismatches import UNEVEN_ADVICE
from rankle.frameworks import ray, torch
from rankle.knowledge import catalog, cpython
from rankle.knowledge.framework import any_at
from rankle.model.report import Certainty, Verdict
from rankle.model.snapshot import State
from rankle.model.threads import Gil, WaitKind
from rankle.model.wording import duration, listed, name_ranks, ranks_do

_RUNNING = (
    "rank-busy",
    "from outside, long work and an endless loop look alike: check that this code can end; "
    "if it is only slow, do it before the job, share it between ranks, or raise the time-out",
)
FORK_ADVICE = (
    "start children with `spawn` or `forkserver` (`multiprocessing_context=` for a DataLoader), "
    "or fork before any thread starts"
)
_UNANSWERED = ("unanswered-wait", "find out why whatever should end this wait has not done so")
_STALLS = {
    None: _RUNNING,
    WaitKind.SPIN: _RUNNING,
    WaitKind.SLEEP: ("rank-asleep", "check what this code is sleeping or polling for"),
    WaitKind.FILE: (
        "blocked-on-file",
        "check that file and the storage behind it; a FIFO blocks until its other end is opened",
    ),
    WaitKind.FILE_LOCK: ("blocked-on-file-lock", "end or wait for the process that holds the lock"),
    WaitKind.PIPE_READ: ("blocked-on-pipe", "check the process that should write to the pipe"),
    WaitKind.PIPE_WRITE: ("blocked-on-pipe", "check the process that should read the pipe"),
    WaitKind.SOCKET: ("blocked-on-socket", "check that peer, and give the socket a time-out"),
    WaitKind.TERMINAL: (
        "blocked-on-terminal",
        "remove the `input()` or `breakpoint()`, or answer it",
    ),
    WaitKind.KERNEL: (
        "uninterruptible-sleep",
        "check the file system or device behind it; `dmesg` and /proc/PID/stack show more",
    ),
}


def explain_sink(cause: Cause) -> Explanation:
    """The root's threads are all doing the same thing."""
    actor = cause.actors[0]
    if lost := _lost_thread(cause, actor):
        return lost
    if cause.stuck:
        return _nobody_left(cause, actor)
    if actor.halted:
        pids = " ".join(str(each.process.pid) for each in cause.actors[:8])
        traced = actor.process.state is State.TRACED
        advice = "continue or detach the debugger" if traced else f"resume it: `kill -CONT {pids}`"
        headline = _subject(cause, cause.doing(actor)) + _while_others_wait(cause)
        return Explanation("rank-stopped", Verdict.STALL, headline, advice, cause.ranks)
    if any_at(actor.thread.python, torch.AGENT_RENDEZVOUS):
        return Explanation(
            "nodes-missing",
            Verdict.STALL,
            "torchrun waits for the job's other nodes, and has started no rank",
            "start it on as many nodes as `--nnodes` says, with the same `--rdzv-id` and endpoint",
        )
    if any_at(actor.thread.python[:1], ray.WAITS_FOR_TASK):
        return Explanation(
            "actor-idle",
            Verdict.STALL,
            _subject(cause, "is idle, with no task from Ray") + _while_others_wait(cause),
            "start the method on every actor before you `ray.get` any; and get this actor's last "
            "result, which may be an exception",
            cause.ranks if cause.awaited else (),
            at_most=Certainty.PROVEN if cause.awaited else Certainty.POSSIBLE,
        )
    timed = actor.wait_kind is WaitKind.EVENT and actor.thread.wait and actor.thread.wait.timeout
    code, advice = _STALLS.get(WaitKind.SLEEP if timed else actor.wait_kind, _UNANSWERED)
    starved = [
        each for each in cause.job.actors_of(actor.process) if each.wait_kind is WaitKind.GIL
    ]
    facts = []
    if starved and actor.thread.gil is Gil.HOLDS:
        # Gloo's workers ask for it merely to free a tensor, and nobody waits for that.
        if any(each.thread.python or each in cause.victims for each in starved):
            code, advice = "gil-held", "release the GIL around this call; no Python thread can run"
        facts.append(f"{phrases.name(actor)} keeps the GIL from {phrases.thread_name(starved[0])}")
    if (wait := actor.thread.wait) and wait.kind is WaitKind.FILE and wait.outside:
        facts.append(f"the wait on {wait.what} is for {wait.outside}")
    if wait and wait.kind is WaitKind.EVENT and wait.timeout is None:
        facts.append(f"no other thread is seen to use {wait.what}: the one that did may have died")
    main = cause.job.main_of(actor.rank) if actor.rank is not None else None
    waiter = next((each for each in cause.victims if each.leads_rank and each.call), None)
    if main and waiter and waiter.rank != main.rank:
        facts += branch_facts(cause.ranks, main, waiter)
        facts += branch_facts([waiter.rank or 0], waiter, main)
        if line := _loop_left(main, waiter):
            left = ranks_do(cause.ranks, f"has left the loop at line {line}")
            facts.append(f"{left} and rank {waiter.rank} has not: the step counts may be uneven")
            advice = UNEVEN_ADVICE if torch.in_data_parallel_step(waiter.thread) else advice
    history = main.process.history if main else None
    if history and not history.advanced and (quiet := history.quiet_for):
        facts.append(f"rank {actor.rank} issued its last collective {duration(quiet)} ago")
    # With nobody waiting, that all ranks are at one place says nothing against any of them.
    unremarkable = not cause.awaited and actor.wait_kind in (
        None,
        WaitKind.SLEEP,
        WaitKind.TERMINAL,
    )
    return Explanation(
        code,
        Verdict.STALL,
        _subject(cause, cause.doing(actor)) + _while_others_wait(cause),
        advice,
        () if unremarkable and len(cause.job.world) > 1 else cause.ranks,
        facts,
        at_most=Certainty.POSSIBLE if unremarkable else Certainty.PROVEN,
    )


def _subject(cause: Cause, phrase: str) -> str:
    first = cause.actors[0]
    if first.leads_rank and cause.ranks:
        return ranks_do(cause.ranks, phrase)
    more = len(cause.actors) - 1
    return f"{phrases.name(first)} {phrase}" + (f" (as do {more} more)" if more else "")


def _loop_left(ahead: Actor, behind: Actor) -> int | None:
    fork = fork_between(behind, ahead)
    line = fork.loop_only_mine if fork and fork.same_branch else None
    return line if fork and line and line < (fork.theirs.line or 0) else None


def _while_others_wait(cause: Cause) -> str:
    """Names the call that is nearest to the root."""
    waiting: dict[str, set[int]] = defaultdict(set)
    for actor in cause.victims:
        if (call := actor.blocked_call) and actor.rank in cause.waiting_ranks:
            meetings = (n for n in cause.graph.blamed_by(actor) if isinstance(n, Meeting))
            waiting[next(meetings, call).operation].add(actor.rank or 0)
    for operation, ranks in waiting.items():
        return f", while {ranks_do(ranks, f'waits in `{operation}`')}"
    return ""


def _lost_thread(cause: Cause, actor: Actor) -> Explanation | None:
    raised, wait = actor.process.lost_thread, actor.thread.wait
    if not (raised and wait) or wait.kind not in (WaitKind.EVENT, WaitKind.LOCK) or actor.halted:
        return None
    if wait.timeout is not None or wait.parties:
        return None
    origin = catalog.own_frame(raised.frames)
    return Explanation(
        "thread-died",
        Verdict.DEADLOCK if cause.stuck else Verdict.STALL,
        f"{_subject(cause, cause.doing(actor))}, after a thread of its process died of "
        + phrases.exception(raised),
        "fix what raised, and let a helper thread's exception end the process or reach the waiter",
        cause.ranks,
        [f"that exception came from {phrases.position(origin)}"] if origin else [],
        [(actor, origin)] if origin else [],
        Certainty.LIKELY,
    )


def _nobody_left(cause: Cause, actor: Actor) -> Explanation:
    wait, who = actor.thread.wait, phrases.name(actor)
    alone = len(actor.process.threads) == 1 or not any(
        other.thread.python and not other.idle for other in cause.job.actors_of(actor.process)[1:]
    )
    inherited = wait and (wait.owner_gone or (wait.kind is WaitKind.NATIVE and alone))
    if wait and inherited and actor.process.forked:
        what = wait.what if wait.owner_gone else f"a lock or a thread pool in `{wait.what}`"
        facts = ["a fork copies locks as they are, but only the thread that called it"]
        if wait.taken_at:
            facts.append(f"a thread of its parent holds it, at {phrases.position(wait.taken_at)}")
        return Explanation(
            "fork-inherited-lock",
            Verdict.DEADLOCK,
            f"{who} waits for {what}, inherited through `fork` from a thread that is gone",
            FORK_ADVICE,
            cause.ranks,
            facts,
        )
    if wait and wait.kind in (WaitKind.LOCK, WaitKind.MUTEX):
        return Explanation(
            "abandoned-lock",
            Verdict.DEADLOCK,
            f"{who} waits for {wait.what}, which no living thread is going to release",
            "look for a path that returns or raises with the lock held; take it with `with`",
            cause.ranks,
        )
    if any_at(actor.thread.python[:5], cpython.WAITS_FOR_POOL[0]):
        return Explanation(
            "task-lost",
            Verdict.DEADLOCK,
            f"{_subject(cause, cause.doing(actor))}, whose workers are all idle: a task was lost",
            "find what ended the worker (`dmesg` shows a crash or a lack of memory); "
            "`ProcessPoolExecutor` would have raised instead of hanging",
            cause.ranks,
            ["`multiprocessing.Pool` replaces a worker that dies, and forgets the task it had"],
        )
    return Explanation(
        "nobody-to-wake",
        Verdict.DEADLOCK,
        f"{_subject(cause, cause.doing(actor))}, and nothing is left that could end the wait",
        "look in the job's log for a thread or a child that died before it could answer",
        cause.ranks,
    )


def explain_absence(cause: Cause) -> Explanation:
    absentees = [node for node in cause.root if isinstance(node, Absentee)]
    first, waits = absentees[0], _while_others_wait(cause)
    ranks = [each.rank for each in absentees if each.rank is not None]
    if first.fate is Fate.UNSEEN and not first.process and cause.job.snapshot.silent_hosts:
        return _on_silent_nodes(cause, ranks)
    if first.fate is Fate.UNSEEN:
        who = name_ranks(ranks) if ranks and not first.process else phrases.name(first)
        return Explanation(
            "waits-for-unseen",
            Verdict.INCONCLUSIVE,
            f"the waits lead to {who}, which could not be looked at",
            "capture that too: the gaps say how",
            at_most=Certainty.POSSIBLE,
        )
    if first.fate is Fate.NEVER_CAME:
        size, found = len(cause.job.world), len(cause.job.ranks)
        return Explanation(
            "rank-never-launched",
            Verdict.DEADLOCK,
            ranks_do(ranks, "was never launched") + waits,
            "make the number of processes that the launcher starts equal to the world size",
            ranks,
            [
                f"the world size is {size}, but the job's hosts have only {found}",
                "a rank that has already exited would leave the same picture",
            ],
            at_most=Certainty.LIKELY,
        )
    status = first.process.exit_status if first.process else None
    return Explanation(
        "rank-exited",
        Verdict.FAILURE if status else Verdict.DEADLOCK,
        ranks_do(ranks, phrases.ending(status)) + waits,
        "look in that rank's log for why it ended; no rank may leave before its last collective",
        ranks,
    )


def _on_silent_nodes(cause: Cause, ranks: list[int]) -> Explanation:
    job, silent = cause.job, cause.job.snapshot.silent_hosts
    room = len(silent) * max(Counter(each.host for each in job.ranks.values()).values(), default=0)
    is_suspect = cause.waiting_ranks >= job.ranks.keys() and len(ranks) <= room
    who = "every rank that was seen waits for" if is_suspect else "the waits lead to"
    return Explanation(
        "node-silent",
        Verdict.INCONCLUSIVE,
        f"{who} {name_ranks(ranks)}, and {listed(silent, 3)} showed nothing",
        "look at that node: the gaps say why it is silent",
        ranks if is_suspect else (),
        ["a rank that was not seen may itself be waiting for another that was not"],
        at_most=Certainty.POSSIBLE,
    )


def explain_unfinished(operation: str) -> Explanation:
    return Explanation(
        "call-under-way",
        Verdict.INCONCLUSIVE,
        f"`{operation}` has not finished, although no rank is seen to be missing from it",
        "capture again in a minute; if nothing has moved, check the network between the ranks",
        at_most=Certainty.POSSIBLE,
    )
