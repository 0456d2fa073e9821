"""Which objects a thread can get at, and under what names.

Events, queues and files have no owner. The threads that refer to one are those expected to use it.
"""

from collections import deque
from collections.abc import Iterator, Sequence

from rankle.collect.cpython.interpreter import LiveFrame
from rankle.collect.cpython.objects import Object
from rankle.knowledge import cpython

_DEEPEST = 4
_MOST_OBJECTS, _FEWEST_OBJECTS, _MOST_FOR_ALL = 3000, 16, 24_000
_LARGEST_CONTAINER = 64
_LEAVES = {"", "str", "bytes", "int", "float", "bool", "NoneType", "code", "Tensor", "Parameter"}
BOUND_METHODS = {"builtin_function_or_method", "builtin_method", "method"}
BOUND_SELF = 24
_PARTIAL_PARTS = (16, 24, 32)  # Its function, its arguments and its keywords.


class Reach:
    def __init__(
        self, frames: Sequence[LiveFrame], own_frames: Sequence[LiveFrame], among: int = 1
    ) -> None:
        """The more threads it is `among`, the less far it is followed."""
        self._most = min(_MOST_OBJECTS, max(_FEWEST_OBJECTS, _MOST_FOR_ALL // among))
        self.objects: dict[int, tuple[str, Object]] = {}
        """By address, with the shortest expression that gives it in the user's code."""
        mentioned = {name for frame in frames for name in frame.code.names}
        is_user = [cpython.is_user_file(frame.code.file) for frame in own_frames]
        for wanted in (True, False):
            queue: deque[tuple[str, Object, int]] = deque()
            for frame, user in zip(own_frames, is_user, strict=True):
                if user == wanted:
                    names = frame.visible if user else frame.variables
                    queue.extend((name if user else "", value, 0) for name, value in names.items())
                    queue.extend(("", value, 0) for value in frame.block_values())
            self._walk(queue, mentioned)

    def _walk(self, queue: deque[tuple[str, Object, int]], mentioned: set[str]) -> None:
        limit = len(self.objects) + self._most
        while queue and len(self.objects) < limit:
            name, value, depth = queue.popleft()
            if value.address in self.objects and (self.objects[value.address][0] or not name):
                continue
            self.objects[value.address] = name, value
            if depth < _DEEPEST and len(self.objects) + len(queue) < 2 * limit:
                queue.extend(
                    (name + step if name and step else "", part, depth + 1)
                    for step, part in _parts(value, mentioned)
                )

    def name_of(self, value: Object) -> str:
        return self.objects.get(value.address, ("", value))[0]

    def descriptors(self) -> set[int]:
        """Those of its files and sockets, and plain variables that may hold one."""
        found = set()
        for name, value in self.objects.values():
            number = value.attribute("_handle") if value.type_name() == "Connection" else value
            if number.type_name() == "int" and (number is not value or name.isidentifier()):
                found.add(number.integer() or 0)
            elif value.type_name() in ("_io.FileIO", "socket", "_socket.socket"):
                found.add(value.word(16) & 0xFFFFFFFF)
        return found


def _parts(value: Object, mentioned: set[str]) -> Iterator[tuple[str, Object]]:
    kind = value.type_name()
    if kind in _LEAVES or value.length() > _LARGEST_CONTAINER:
        return
    if kind in BOUND_METHODS:
        yield "", value.field(BOUND_SELF)
    elif kind == "function":
        closure = value.field(value.heap.layout.function_closure)
        yield from (("", cell.field(16)) for cell in closure.items())
    elif kind == "functools.partial":
        yield from (("", value.field(offset)) for offset in _PARTIAL_PARTS)
    elif value.is_class():
        yield from _shared(value.attributes(), mentioned)
    elif kind == "module":
        if cpython.is_user_file(value.attribute("__file__").text() or "<frozen >"):
            parts = value.attributes().items()
            yield from ((f".{name}", part) for name, part in parts if name in mentioned)
    elif kind == "_io.TextIOWrapper":
        yield "", value.field(32).field(16)
    elif kind.startswith("_io.Buffered"):
        yield "", value.field(16)
    else:
        yield from ((f"[{index}]", item) for index, item in enumerate(value.items()))
        yield from (("[...]", item) for _, item in value.entries())
        yield from ((f".{name}", part) for name, part in value.attributes().items())
        if value.has_python_class():
            yield from _shared(value.its_class().attributes(), mentioned)


def _shared(attributes: dict[str, Object], mentioned: set[str]) -> Iterator[tuple[str, Object]]:
    """The data that a class keeps for all its instances."""
    for name, part in attributes.items():
        if name in mentioned and part.type_name() not in ("function", "property"):
            yield f".{name}", part
