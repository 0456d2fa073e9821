"""Small programs of threads, locks, queues, timers and outside events, and all that they can do.

A program can be searched exhaustively, and written out as Python with one step on each line.
"""

from dataclasses import dataclass
from typing import NamedTuple

LOCKS, GATES, QUEUES, EVENTS = ("a", "b"), ("g", "h"), ("q", "r"), ("e", "f")
HOUR = 3600
_MOST_ITEMS = 3
_GIVES = {"open": GATES, "put": QUEUES, "set": EVENTS}
_TAKES = {"pass": GATES, "get": QUEUES, "wait": EVENTS}


class Step(NamedTuple):
    verb: str
    """One of those above; or enter, leave, try, join, sleep, listen. For a handler: note, raise."""
    on: str | int = ""
    timed: bool = False
    hidden: bool = False
    """It is done through functions and a table, and not in plain sight."""


@dataclass(frozen=True)
class Program:
    threads: tuple[tuple[Step, ...], ...]
    """The main thread comes first. A gate is a lock that it took before it started the others."""
    daemons: frozenset[int]
    handler: Step | None


class State(NamedTuple):
    at: tuple[int, ...]
    free: tuple[int, ...]
    """For each object, in the order of `OBJECTS`, how many takers it would let through."""


OBJECTS = (*LOCKS, *GATES, *QUEUES, *EVENTS)


def generate(chance):
    count, closed = chance.randint(1, 4), list(GATES)

    def giving():
        verb = chance.choice(["put", "set", *["open"] * bool(closed)])
        # Opening a gate twice would raise.
        on = closed.pop() if verb == "open" else chance.choice(_GIVES[verb])
        return Step(verb, on, hidden=chance.random() < 0.5)

    def steps(me, held):
        found = []
        for _ in range(chance.randint(1, 2)):
            kind = chance.choices(["with", "take", "give", "join", "idle"], [6, 3, 3, 2, 2])[0]
            timed = chance.random() < 0.2
            if kind == "with" and (timed or len(held) > 1):
                found.append(Step("try", chance.choice(LOCKS), timed))
            elif kind == "with":
                lock = chance.choice(LOCKS)
                found += [Step("enter", lock), *steps(me, [*held, lock]), Step("leave", lock)]
            elif kind == "take":
                verb = chance.choice(list(_TAKES))
                found.append(Step(verb, chance.choice(_TAKES[verb]), timed))
            elif kind == "join" and (others := [n for n in range(1, count) if n != me]):
                found.append(Step("join", chance.choice(others), timed))
            else:
                found += [Step(chance.choice(["sleep", "listen"]))] * (kind != "give")
                found.append(giving())
        return found

    threads = tuple(tuple(steps(number, [])) for number in range(count))
    daemons = frozenset(n for n in range(1, count) if chance.random() < 0.5)
    handler = chance.choice([None, None, None, None, Step("note"), Step("raise"), "give"])
    return Program(threads, daemons, giving() if handler == "give" else handler)


def first_state(program):
    return State((0,) * len(program.threads), tuple(int(name in LOCKS) for name in OBJECTS))


def step_of(program, state, thread):
    steps = program.threads[thread]
    return steps[state.at[thread]] if state.at[thread] < len(steps) else None


def _change(step):
    """To the count of its object, once it has been done without a time-out."""
    gives = step.verb in (*_GIVES, "leave")
    return 1 if gives else -1 if step.verb in ("enter", "pass", "get") else 0


def _after(free, step):
    if not _change(step):
        return free
    at, most = OBJECTS.index(step.on), _MOST_ITEMS if step.on in QUEUES else 1
    return (*free[:at], min(most, free[at] + _change(step)), *free[at + 1 :])


def is_blocked(program, state, thread):
    step = step_of(program, state, thread)
    if step is None or step.verb in (*_GIVES, "leave"):
        return False
    if step.verb == "join":
        return step_of(program, state, step.on) is not None
    return step.verb in ("sleep", "listen") or state.free[OBJECTS.index(step.on)] <= 0


def successors(program, state):
    for thread, at in enumerate(state.at):
        if (step := step_of(program, state, thread)) is None:
            continue
        onward = (*state.at[:thread], at + 1, *state.at[thread + 1 :])
        if not is_blocked(program, state, thread):
            yield State(onward, _after(state.free, step))
        elif step.timed or step.verb in ("sleep", "listen"):
            yield State(onward, state.free)
    if program.handler and program.handler.verb == "raise":
        free = state.free
        for lock in held_by(program, state, 0):
            free = _after(free, Step("leave", lock))
        # It also breaks the wait for other threads at exit.
        yield State(tuple(map(len, program.threads)), free)
    elif program.handler:
        yield State(state.at, _after(state.free, program.handler))


def held_by(program, state, thread):
    done = program.threads[thread][: state.at[thread]]
    return [k for k in LOCKS if done.count(Step("enter", k)) > done.count(Step("leave", k))]


def reachable(program, start):
    seen, queue = {start}, [start]
    for state in queue:
        queue += (new := [each for each in set(successors(program, state)) if each not in seen])
        seen.update(new)
    return queue


def has_exited(program, state):
    awaited = (n for n in range(len(state.at)) if n not in program.daemons)
    return all(step_of(program, state, thread) is None for thread in awaited)


def movable(program, state):
    """The threads whose waits some schedule ends. The end of the process ends them all."""
    futures = reachable(program, state)
    if any(has_exited(program, each) for each in futures):
        return set(range(len(state.at)))
    return {n for n, at in enumerate(state.at) if any(each.at[n] != at for each in futures)}


def state_at(program, positions):
    """Of a run in which no timer has run out, and no signal has come."""
    free = list(first_state(program).free)
    for steps, at in zip(program.threads, positions, strict=True):
        for step in filter(_change, steps[:at]):
            free[OBJECTS.index(step.on)] += _change(step)
    return State(tuple(positions), tuple(free))


_PREAMBLE = """\
import os, queue, signal, socket, threading, time
a, b, g, h = (threading.Lock() for _ in range(4))
q, r, e, f = queue.Queue(), queue.Queue(), threading.Event(), threading.Event()
server = socket.create_server(("127.0.0.1", 0))
g.acquire()
h.acquire()
"""


def source_of(program):
    """The text, and for each line that holds a step: its thread and its position."""
    lines, places, hiding = _PREAMBLE.splitlines(), {}, []

    def text_of(step):
        limit = f"timeout={HOUR}" * step.timed
        if step.hidden:
            name = f"{step.verb}_{step.on}"
            hiding.extend([f"def {name}():", f"    {text_of(step._replace(hidden=False))}"])
            hiding.extend([f"table_{name} = {{'act': [{name}]}}"])
            return f"table_{name}['act'][0]()"
        return {
            "enter": f"with {step.on}:",
            "try": f"{step.on}.acquire({limit}) and {step.on}.release()",
            "pass": f"{step.on}.acquire({limit})",
            "open": f"{step.on}.release()",
            "put": f"{step.on}.put(1)",
            "join": f"threads[{step.on}].join({limit})",
            "sleep": f"time.sleep({HOUR})",
            "listen": "server.accept()",
            "note": "notes.append(1)",
            "raise": "raise SystemExit",
        }.get(step.verb, f"{step.on}.{step.verb}({limit})")

    for thread, steps in enumerate(program.threads):
        lines += [f"def thread{thread}():", "    started.wait()"]
        depth = 1
        for at, step in enumerate(steps):
            if step.verb != "leave":
                lines.append("    " * depth + text_of(step))
                places[len(lines)] = thread, at
            depth += {"enter": 1, "leave": -1}.get(step.verb, 0)
    if program.handler:
        lines += ["notes = []", "def handle(*_):", f"    {text_of(program.handler)}"]
        lines.append("signal.signal(signal.SIGUSR1, handle)")
    lines += [*hiding, f"started, threads = threading.Barrier({len(program.threads)}), {{}}"]
    for n in range(1, len(program.threads)):
        daemon = n in program.daemons
        lines.append(f"threads[{n}] = threading.Thread(target=thread{n}, daemon={daemon})")
        lines.append(f"threads[{n}].start()")
    lines += ["open(f'ready.{os.getpid()}', 'w').close()", "thread0()", ""]
    return "\n".join(lines), places
