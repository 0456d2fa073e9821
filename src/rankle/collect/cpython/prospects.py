"""What a thread or a signal's handler may yet do: the objects and calls that its code leads to.

The user's code is followed by the names that it mentions. The standard library is taken to act
only on what it is handed, so there the data is followed, and whatever can be called in it. Code
of any other kind may do anything, and so may a thread whose walk does not come to an end.
"""

import builtins
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from functools import cached_property

from rankle.collect.cpython import contents
from rankle.collect.cpython.code import Code
from rankle.collect.cpython.interpreter import Interpreter, LiveFrame
from rankle.collect.cpython.objects import Object
from rankle.knowledge import catalog, cpython

_MOST_FOR_ONE = 800
_MOST_FOR_ALL, _MORE_FOR_EACH = 4000, 40
_INERT = {"", "str", "bytes", "float", "bool", "NoneType", "bytearray", "range", "object"}
_INERT |= {"Tensor", "Parameter", "numpy.ndarray", "datetime.datetime", "datetime.timedelta"}
_REFERENT = 16
_FILES = ("_io.FileIO", "socket", "_socket.socket")
_SUSPENDED = ("generator", "coroutine", "async_generator", "frame")
_NEVER_CALLED_AGAIN = ("__init__", "__new__", "__post_init__", "__dict__", "__weakref__")
_EXCEPTIONS = {
    name
    for name, value in vars(builtins).items()
    if isinstance(value, type) and issubclass(value, BaseException)
}


class _Author(Enum):
    USER = "user"
    PLAIN = "plain"
    """The standard library, or a package that is known to keep to itself."""
    FOREIGN = "foreign"


class Program:
    """What the walks of one process share. Together they take time linear in their number."""

    def __init__(self, interpreter: Interpreter, modules: Mapping[str, Object]) -> None:
        self.interpreter, self.modules = interpreter, modules
        self.allowance = _MOST_FOR_ALL
        self._members: dict[int, dict[str, Object]] = {}
        self._lineages: dict[int, list[tuple[Object, _Author]]] = {}

    def members(self, holder: Object) -> dict[str, Object]:
        """Of a dictionary, a module or a class."""
        if holder.address not in self._members:
            is_dict = holder.type_name() == "dict"
            self._members[holder.address] = holder.by_name() if is_dict else holder.attributes()
        return self._members[holder.address]

    def lineage(self, its_class: Object) -> list[tuple[Object, _Author]]:
        """The class and its bases, without `object`."""
        if its_class.address not in self._lineages:
            self._lineages[its_class.address] = [
                (each, self.author_of_module(contents.module_of_class(each)))
                for each in contents.bases(its_class)[:-1]
            ]
        return self._lineages[its_class.address]

    @cached_property
    def own_writers(self) -> list[Object]:
        """The user's log handlers and streams, which a thread runs if it logs or prints."""
        logging, system = (self.modules.get(name) for name in ("logging", "sys"))
        references = logging.attribute("_handlerList").items() if logging else []
        writers = [reference.field(_REFERENT) for reference in references]
        writers += [system.attribute(name) for name in ("stdout", "stderr")] if system else []
        lineages = ((each, self.lineage(each.its_class())) for each in writers)
        return [each for each, lineage in lineages if any(a is _Author.USER for _, a in lineage)]

    def author_of_module(self, name: str) -> _Author:
        module = self.modules.get(name)
        file = self.members(module).get("__file__") if module else None
        if name == "__main__" or (file and file.text().endswith(".py")):
            return _author_of_file(file.text()) if file else _Author.USER
        return _Author.PLAIN if catalog.keeps_to_itself(name) else _Author.FOREIGN


def _author_of_file(file: str) -> _Author:
    if cpython.is_user_file(file):
        return _Author.USER
    if cpython.is_standard_library(file) or catalog.keeps_to_itself(cpython.package_of(file)):
        return _Author.PLAIN
    return _Author.FOREIGN


class Prospects:
    def __init__(
        self,
        program: Program,
        frames: Sequence[LiveFrame] = (),
        callables: Iterable[Object] = (),
        ident: int = 0,
    ) -> None:
        self.objects: set[int] = set()
        """Their addresses."""
        self.verbs: set[str] = set()
        """The names in the user's code, and those of the library's functions that it holds."""
        self.descriptors = {0, 1, 2}
        """Any small number may be one."""
        self.is_bounded = True
        """Whether the fields above hold all that it can get at."""
        self.only_takes_note = True
        """It raises nothing, and does no more than log, or set variables and events."""
        self._program, self._ident = program, ident
        self._mentioned: set[str] = set()
        self._unmentioned: dict[str, list[Object]] = defaultdict(list)
        self._queue: deque[tuple[Object, bool]] = deque((each, True) for each in callables)
        self._add(program.own_writers, True)
        for frame in frames:
            self._enter(frame)
        self._walk()
        self.is_bounded &= self.verbs.isdisjoint(cpython.RUNS_ANY_CODE)
        self.only_takes_note &= self.is_bounded
        self.only_takes_note &= self.verbs.isdisjoint({*_EXCEPTIONS, "exit", "quit", "open"})

    def _enter(self, frame: LiveFrame) -> None:
        if cpython.only_starts_thread(frame.described, frame.code.names):
            return
        author = _author_of_file(frame.code.file)
        self.is_bounded &= author is not _Author.FOREIGN
        if author is _Author.USER:
            self._follow(frame.code, frame.globals)
        else:
            self._mention(frame.code.names)
        self._add([*frame.variables.values(), *frame.block_values()], author is not _Author.USER)

    def _walk(self) -> None:
        self._program.allowance += _MORE_FOR_EACH
        self._most = min(_MOST_FOR_ONE, self._program.allowance)
        seen: set[tuple[int, bool]] = set()
        while self._queue and len(seen) < self._most:
            value, handed_over = self._queue.popleft()
            if (value.address, handed_over) not in seen:
                seen.add((value.address, handed_over))
                self.objects.add(value.address)
                self._visit(value, handed_over)
        self._program.allowance -= len(seen)
        self.is_bounded &= not self._queue

    def _add(self, values: Iterable[Object], handed_over: bool = False) -> None:
        """A library may call any method of an object that was `handed_over` to it."""
        self._queue.extend((value, handed_over) for value in values if value.address)

    def _mention(self, names: Iterable[str]) -> None:
        for name in set(names) - self._mentioned:
            self._mentioned.add(name)
            self._add(self._unmentioned.pop(name, ()))

    def _offer(self, members: Mapping[str, Object], *, whole: bool) -> None:
        for name, value in members.items():
            is_special = name.startswith("__") and name.endswith("__")
            is_implicit = is_special and name not in _NEVER_CALLED_AGAIN
            if whole or is_implicit or name in self._mentioned:
                self._add([value])
            else:
                self._unmentioned[name].append(value)

    def _follow(self, code: Code, its_globals: Object) -> None:
        self.verbs |= code.names
        self._mention(code.names)
        known = self._program.members(its_globals)
        # A function may import a module for itself.
        found = (known.get(name) or self._program.modules.get(name) for name in code.names)
        self._add(filter(None, found))
        for constant in code.constants():
            if constant.type_name() == "code":
                self._follow(self._program.interpreter.code(constant), its_globals)

    def _visit(self, value: Object, handed_over: bool) -> None:
        kind = value.type_name()
        if kind in _INERT:
            return
        if kind == "int":
            self.descriptors.add(value.integer() or 0)
        elif kind == "function":
            self._function(value)
        elif kind == "method":
            self._add(contents.slots(value))
        elif kind in ("builtin_function_or_method", "builtin_method"):
            name, owner = contents.builtin(value)
            self.verbs.add(name)
            self.only_takes_note = False
            self._add([owner])
        elif kind == "module":
            self._module(value)
        elif value.is_class():
            self._classes(value, whole=True)
            self.only_takes_note = False
        elif kind in _SUSPENDED:
            self.is_bounded = False
        elif kind in contents.CONTAINERS:
            self._items(value, handed_over)
        else:
            self._instance(value, handed_over)

    def _function(self, function: Object) -> None:
        code = self._program.interpreter.code_of(function)
        author = _author_of_file(code.file)
        if author is _Author.USER:
            self._follow(code, function.field(function.heap.layout.function_globals))
        else:
            self.verbs.add(code.name)
            self.is_bounded &= author is _Author.PLAIN
            self.only_takes_note = False
        self._add(contents.captured(function), author is not _Author.USER)

    def _module(self, module: Object) -> None:
        members = self._program.members(module)
        name = members["__name__"].text() if "__name__" in members else ""
        author = self._program.author_of_module(name)
        if author is _Author.USER:
            self._offer({n: v for n, v in members.items() if not n.startswith("__")}, whole=False)
        else:
            self.is_bounded &= author is _Author.PLAIN
            self.only_takes_note &= name in ("time", "logging")

    def _classes(self, its_class: Object, *, whole: bool) -> None:
        for each, author in self._program.lineage(its_class):
            self.is_bounded &= author is not _Author.FOREIGN
            if author is _Author.USER:
                self._offer(self._program.members(each), whole=whole)

    def _items(self, container: Object, handed_over: bool) -> None:
        items = contents.items(container, max(0, 2 * self._most - len(self._queue)))
        self.is_bounded &= items is not None
        self._add(items or (), handed_over)

    def _instance(self, value: Object, handed_over: bool) -> None:
        kind, its_class = value.type_name(), value.its_class()
        lineage = self._program.lineage(its_class)
        is_users = all(author is _Author.USER for _, author in lineage)
        is_plain = all(author is _Author.PLAIN for _, author in lineage)
        if is_plain and kind in cpython.CALLS_NOTHING:
            self.only_takes_note &= kind in ("Event", "Logger", "RootLogger")
            return
        attributes = value.attributes()
        # Another thread, once it runs, answers for itself.
        ident = attributes["_ident"].integer() if is_plain and "_ident" in attributes else None
        if ident not in (None, self._ident):
            return
        self.only_takes_note &= is_users
        self._classes(its_class, whole=handed_over or not is_users)
        if kind in _FILES:
            self.descriptors.add(value.word(16) & 0xFFFFFFFF)
        if is_users:
            self._offer(attributes, whole=handed_over)
        else:
            self._add(attributes.values(), True)
        self._add(contents.slots(value), not is_users)
        if any(contents.name_of_class(each) in contents.CONTAINERS for each, _ in lineage):
            self._items(value, True)
