"""`permanent` is never said of a state that can still move, by an exhaustive search of each."""

import os
import random
import sys
from collections import Counter

import pytest
import small_programs as small
from jobs import wait_until
from msgspec.structs import replace

import rankle
from rankle.collect.observe import observe
from rankle.model.snapshot import Process, Snapshot
from rankle.model.threads import Frame, Motion, Party, Thread, Wait, WaitKind

REAL_PROGRAMS = int(os.environ.get("RANKLE_TEST_PROGRAMS", "24"))
PID = 100


def check(program, state, report, thread_at):
    """Returns whether the report says `permanent`, and whether it has every reason to."""
    movable = small.movable(program, state)
    permanent = [finding for finding in report.findings if finding.permanent]
    for finding in permanent:
        blamed = thread_at(finding.places[0])
        assert movable.isdisjoint({0, blamed}), (finding, state, small.source_of(program)[0])
    return bool(permanent), not (movable or program.handler)


def snapshot_of(program, state, opaque):
    """What a capture shows. Nothing is seen of what the `opaque` threads will do later."""
    alive = [n for n in range(len(state.at)) if not n or small.step_of(program, state, n)]

    def parties(threads):
        return tuple(Party(PID, PID + n) for n in threads)

    def mentioning(name, waiter, *, plainly):
        return parties(
            n
            for n in alive
            if n != waiter and n not in opaque
            if any(s.on == name and not (plainly and s.hidden) for s in program.threads[n])
        )

    def wait_of(n, step):
        if step is None:
            awaited = parties(each for each in alive[1:] if each not in program.daemons)
            return Wait(WaitKind.JOIN, "at exit", awaited, needs_all=True, observed=True)
        if step.verb in ("sleep", "listen"):
            outside = "a client" if step.verb == "listen" else None
            return Wait(WaitKind.SOCKET if outside else WaitKind.SLEEP, outside=outside)
        timeout = small.HOUR if step.timed else None
        if step.verb == "join":
            return Wait(WaitKind.JOIN, "", parties([step.on]), observed=True, timeout=timeout)
        if step.on in small.LOCKS:
            holders = [each for each in alive if step.on in small.held_by(program, state, each)]
            return Wait(WaitKind.LOCK, step.on, parties(holders), observed=True, timeout=timeout)
        kind = WaitKind.LOCK if step.on in small.GATES else WaitKind.EVENT
        users, later = (mentioning(step.on, n, plainly=each) for each in (True, False))
        return Wait(kind, step.on, users, timeout=timeout, bystanders=later)

    def thread(n):
        handled = not n and program.handler and program.handler.verb != "note"
        wait = wait_of(n, small.step_of(program, state, n))
        return Thread(
            PID + n,
            python=(Frame(f"thread{n}", "/job/small.py", n + 1),),
            motion=Motion.STILL,
            wait=replace(wait, signals=(10,) if handled else ()),
            is_bounded=n not in opaque,
            holds_exit=n not in program.daemons,
        )

    return Snapshot(1, (Process(PID, rank=0, threads=tuple(map(thread, alive))),))


def is_at_rest(program, state):
    return not small.has_exited(program, state) and all(
        small.step_of(program, state, n) is None or small.is_blocked(program, state, n)
        for n in range(len(state.at))
    )


def test_every_resting_state_of_generated_programs():
    outcomes = Counter()
    for seed in range(600):
        chance = random.Random(seed)
        program = small.generate(chance)
        states = small.reachable(program, small.first_state(program))
        resting = sorted(state for state in states if is_at_rest(program, state))
        for state in chance.sample(resting, min(6, len(resting))):
            opaque = {n for n in range(1, len(state.at)) if chance.random() < 0.3}
            report = rankle.diagnose(snapshot_of(program, state, opaque))
            outcomes[check(program, state, report, lambda place: place.line - 1)] += 1
    assert outcomes[False, False] > 500
    # An analysis that never said `permanent` would be sound too.
    assert (outcomes[True, True] > 150, outcomes[False, True]) == (True, 0), outcomes


def resting_look(pid, program, places):
    """A capture in which every thread is blocked, and the state that it shows."""
    [process] = (snapshot := observe([pid], 0.05)).processes
    positions = list(map(len, program.threads))
    for thread in process.threads:
        lines = [f.line for f in thread.python if f.function.startswith("thread") and f.source]
        if thread.motion is not Motion.STILL or (lines and lines[0] not in places):
            return None
        for number, at in (places[line] for line in lines[:1]):
            positions[number] = at
    state = small.state_at(program, positions)
    return process.threads and is_at_rest(program, state) and (snapshot, state)


def hard_program(chance):
    """One whose main thread has no way out of its own, so that the others decide."""
    while True:
        program = small.generate(chance)
        is_plain = any(
            step.timed or step.verb in ("sleep", "listen") for step in program.threads[0]
        )
        if len(program.threads) > 1 and not is_plain:
            return program


@pytest.mark.parametrize("first_seed", range(0, REAL_PROGRAMS, 8))
def test_generated_programs_as_real_processes(start, tmp_path, first_seed):
    looked_at = 0
    for seed in range(first_seed, first_seed + 8):
        program = hard_program(random.Random(seed))
        text, places = small.source_of(program)
        (script := tmp_path / f"small{seed}.py").write_text(text)
        job = start([sys.executable, script])

        def settled(job=job, program=program, places=places):
            try:
                return job.process.poll() is not None or resting_look(job.pid, program, places)
            except (rankle.RankleError, ValueError):
                return None  # It is exiting.

        if (look := wait_until(settled, f"program {seed} to rest")) is True:
            assert job.process.returncode == 0, job.output()
            continue
        snapshot, state = look
        report = rankle.diagnose(snapshot)
        said, due = check(program, state, report, lambda p, at=places: at.get(p.line, [0])[0])
        assert said or not due, (report.findings, text)
        looked_at += 1
        job.end()
    assert looked_at
