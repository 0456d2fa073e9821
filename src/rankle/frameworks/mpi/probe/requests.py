"""Whom a `Wait` is for, inferred from the lines that made its requests.

mpi4py's requests do not keep their peer, and over UCX neither do MPI's. Nothing of the job is run:
small integers are looked up in its frame, and added or compared here.
"""

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rankle.collect.cpython.interpreter import LiveFrame
from rankle.collect.cpython.objects import Object
from rankle.collect.process.source import source_of
from rankle.frameworks import mpi
from rankle.knowledge import cpython

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mod: operator.mod,
    ast.FloorDiv: operator.floordiv,
    ast.BitXor: operator.xor,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Posted:
    communicator: Object
    sends: bool
    peer: int
    """Within the communicator."""
    tag: int | None


def awaited_requests(pid: int, frame: LiveFrame) -> list[Posted]:
    """Empty unless all that the frame's line may be waiting for are understood."""
    source = source_of(pid, frame.code.file) if cpython.is_user_file(frame.code.file) else None
    try:
        return _Reading(source.tree, frame).awaited() if source and source.tree else []
    except RecursionError:
        return []


def _method_calls(node: ast.AST, *prefixes: str) -> Iterator[tuple[ast.Call, ast.Attribute]]:
    for call in ast.walk(node):
        match call:
            case ast.Call(ast.Attribute() as method) if method.attr.lower().startswith(prefixes):
                yield call, method


def _names(node: ast.AST, context: type = ast.Load) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)}


class _Reading:
    def __init__(self, tree: ast.Module, frame: LiveFrame) -> None:
        self._frame, self._line = frame, frame.described.line or 0
        around = [n for n in ast.walk(tree) if isinstance(n, _SCOPES) and self._holds_line(n)]
        self._body = around[-1].body if around else tree.body
        self._rebound: set[str] = set()

    def _holds_line(self, node: ast.stmt) -> bool:
        return node.lineno <= self._line <= (node.end_lineno or 0)

    def awaited(self) -> list[Posted]:
        steps = list(self._steps(self._body))
        waits = list(_method_calls(steps[-1], "wait")) if steps else []
        if len(waits) != 1 or not self._holds_line(steps[-1]):
            return []
        wait, method = waits[0]
        wanted = _names(wait.args[0] if wait.args and method.attr[4:] else method.value)
        found: list[Posted | None] = []
        for step in reversed(steps):
            stored = _names(step, ast.Store)
            self._rebound |= stored
            if step is steps[-1] or wanted & (stored | _names(step)):
                calls = list(_method_calls(step, "isend", "issend", "irsend", "irecv"))
                found += [self._posted(*each) for each in calls]
                if step is steps[-1] and calls:
                    break
                if isinstance(step, ast.Assign) and wanted & stored:
                    if not calls and not isinstance(step.value, ast.List | ast.Tuple | ast.Name):
                        return []
                    wanted = wanted - stored | (set() if calls else _names(step.value))
        # A name that is left came from elsewhere, with requests of its own.
        return [each for each in found if each] if all(found) and not wanted - self._known() else []

    def _known(self) -> set[str]:
        """Names that hold no request, such as a communicator's or a buffer's."""
        holders = ("list", "tuple", "dict", "mpi4py.MPI.Request", "mpi4py.MPI.Prequest")
        return {n for n, v in self._frame.visible.items() if v.type_name() not in holders}

    def _steps(self, body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
        """The statements on the way to the line, less the branches that were not taken."""
        for node in body:
            if node.lineno > self._line or isinstance(node, _SCOPES):
                continue
            blocks = [getattr(node, name, []) for name in ("body", "orelse", "finalbody")]
            inner = [block for block in blocks if any(map(self._holds_line, block))]
            if not inner and isinstance(node, ast.If):
                taken = self._number(node.test)
                inner = [] if taken is None else [node.body if taken else node.orelse]
            yield from self._steps(inner[0]) if inner else [node]

    def _posted(self, call: ast.Call, method: ast.Attribute) -> Posted | None:
        if method.attr not in mpi.PARAMETERS or any(not word.arg for word in call.keywords):
            return None
        given = dict(zip(mpi.PARAMETERS[method.attr], call.args, strict=False))
        given |= {word.arg: word.value for word in call.keywords if word.arg}
        communicator = self._object(method.value)
        peer = self._number(given.get("dest") or given.get("source"))
        if communicator is None or peer is None or peer < 0:
            return None
        return Posted(communicator, "dest" in given, peer, self._number(given.get("tag")))

    def _object(self, node: ast.expr | None) -> Object | None:
        if isinstance(node, ast.Name) and node.id not in self._rebound:
            return self._frame.visible.get(node.id)
        if isinstance(node, ast.Attribute) and (owner := self._object(node.value)):
            return owner.attribute(node.attr)
        return None

    def _number(self, node: ast.expr | None) -> int | None:
        if isinstance(node, ast.Constant):
            return node.value if isinstance(node.value, int) else None
        if isinstance(node, ast.IfExp):
            taken = self._number(node.test)
            return None if taken is None else self._number(node.body if taken else node.orelse)
        if isinstance(node, ast.BinOp):
            return self._combined(node.left, node.op, node.right)
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            return self._combined(node.left, node.ops[0], node.comparators[0])
        value = self._object(node)
        return value.integer() if value else None

    def _combined(self, left: ast.expr, sign: ast.AST, right: ast.expr) -> int | None:
        one, other, combine = self._number(left), self._number(right), _OPERATORS.get(type(sign))
        try:
            return None if one is None or other is None or not combine else combine(one, other)
        except ZeroDivisionError:
            return None
