"""Where an idle event loop's main task is suspended. Its frames are on no thread's stack."""

from collections.abc import Iterator, Sequence

from rankle.collect.cpython.interpreter import Interpreter, LiveFrame
from rankle.collect.cpython.objects import Object
from rankle.knowledge import cpython

# A task's fields move from release to release, so each is found by the type of what it holds.
_BASIC_SIZE, _FIRST_FIELD, _LARGEST_TASK, _ARGUMENTS = 32, 16, 256, 24
_DEEPEST, _MOST_TASKS = 100, 1000
_AWAITED = ("coroutine", "_asyncio.FutureIter")


def suspended_frames(interpreter: Interpreter, frames: Sequence[LiveFrame]) -> list[LiveFrame]:
    """Innermost first, through the coroutines and the tasks that the main one awaits."""
    runner = next((f for f in frames[:5] if cpython.RUNS_TASK.matches(f.described)), None)
    if runner is None or not cpython.SELECTS.matches(frames[0].described):
        return []
    found: list[LiveFrame] = []
    task: Object | None = runner.local("future")
    # From 3.14 on, a task also points back at the one that awaits it.
    seen: set[int] = set()
    while task and len(seen) < _DEEPEST:
        seen.add(task.address)
        chain = list(_coroutines(interpreter, task))
        found += chain
        others = (other for other in _related_tasks(task) if other.address not in seen)
        task = next((t for t in others if chain and any(_coroutines(interpreter, t))), None)
    return found[::-1]


def failed_tasks(frames: Sequence[LiveFrame]) -> Iterator[Object]:
    """The exceptions of tasks that the user's frames hold, alone or in a list."""
    for frame in frames:
        for value in frame.visible.values() if cpython.is_user_file(frame.code.file) else ():
            for task in filter(_is_task, (value, *value.items()[-_MOST_TASKS:])):
                for field in _fields(task):
                    if field.is_exception() and field.field(_ARGUMENTS).type_name() == "tuple":
                        yield field


def _fields(task: Object) -> Iterator[Object]:
    size = task.its_class().word(_BASIC_SIZE)
    return map(task.field, range(_FIRST_FIELD, min(size, _LARGEST_TASK), 8))


def _is_task(value: Object) -> bool:
    return value.type_name() == "_asyncio.Task"


def _coroutines(interpreter: Interpreter, task: Object) -> Iterator[LiveFrame]:
    candidates = _fields(task)
    for _ in range(_DEEPEST):
        # Above what a frame awaits, its value stack is stale.
        awaited = next((each for each in candidates if each.type_name() in _AWAITED), None)
        if not awaited or not (frame := interpreter.frame_of_coroutine(awaited)):
            return
        yield frame
        candidates = iter(frame.operands())


def _related_tasks(task: Object) -> Iterator[Object]:
    """The one that it awaits; or, under `gather`, all of them."""
    for field in _fields(task):
        is_gathering = field.type_name() == "_GatheringFuture"
        awaited = field.attribute("_children").items() if is_gathering else [field]
        yield from filter(_is_task, awaited)
