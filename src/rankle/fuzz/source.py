"""Writes a program as Python: for each rank apart, or as one script for a bug report."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from rankle.fuzz import oracle
from rankle.fuzz.adapter import Backend, Result
from rankle.fuzz.oracle import Part, Run
from rankle.fuzz.programs import Kind, Operation, Program

_LONGEST_LITERAL = 12
_UNWRITTEN = 99

Statement = Mapping[int, str]
"""One line for each rank that takes part."""


def statements(program: Program, backend: Backend) -> Iterator[tuple[int, Statement]]:
    """Each with the index of its operation."""
    in_flight: list[_Step] = []

    def wait_for(due: Sequence[_Step]) -> Iterator[tuple[int, Statement]]:
        for step in due:
            in_flight.remove(step)
            yield from ((step.index, statement) for statement in step.finish() if statement)

    for index, operation in enumerate(program.operations):
        if backend.calls[operation.call].kind is Kind.JOIN:
            # A rank that has joined counts as giving zeros to whatever is still open.
            yield from wait_for(list(in_flight))
        tag = next(tag for tag in count() if all(step.tag != tag for step in in_flight))
        in_flight.append(step := _Step(index, operation, tag, backend))
        yield from ((index, statement) for statement in step.start() if statement)
        yield from wait_for([step for step in reversed(in_flight) if step.due <= index])
    yield from wait_for(sorted(in_flight, key=lambda step: step.due))


def group_variable(group: Sequence[int]) -> str:
    return "group_" + "_".join(map(str, group if len(group) < 5 else (*group[:2], "to", group[-1])))


def preamble(backend: Backend, groups: Sequence[Sequence[int]], helpers: Sequence[str]) -> str:
    setup = backend.setup({group_variable(group): group for group in groups})
    return "\n\n\n".join([setup, *(backend.helpers[name].rstrip() for name in helpers)])


def script(program: Program, backend: Backend, description: str) -> str:
    lines, begun = [], set()
    for index, statement in statements(program, backend):
        if index not in begun:
            begun.add(index)
            lines += ["", f"# {program.operations[index]}"]
        lines += _for_all_ranks(statement, backend.ranks)
    body = "\n".join(lines).strip()
    if program.repeats > 1:
        body = f"for _ in range({program.repeats}):\n{textwrap.indent(body, '    ')}"
    groups = sorted({operation.group for operation in program.operations if operation.group})
    start = preamble(backend, groups, [name for name in backend.helpers if f"{name}(" in body])
    comment = textwrap.indent(description, "# ", lambda _: True).replace("# \n", "#\n")
    return f"{comment}\n\n{start}\n\n\n{body}\n\n{backend.teardown}".rstrip() + "\n"


def _for_all_ranks(statement: Statement, size: int) -> Iterator[str]:
    camps: dict[str, list[int]] = defaultdict(list)
    for rank, line in sorted(statement.items()):
        camps[line].append(rank)
    for number, (line, ranks) in enumerate(camps.items()):
        if len(ranks) == size:
            yield line
            return
        test = f"rank == {ranks[0]}" if len(ranks) == 1 else f"rank in {ranks}"
        is_rest = len(statement) == size and number == len(camps) - 1
        yield "else:" if is_rest else f"{'elif' if number else 'if'} {test}:"
        yield f"    {line}"


class _Step:
    """The lines of one operation."""

    def __init__(self, index: int, operation: Operation, tag: int, backend: Backend) -> None:
        self.index, self.tag = index, tag
        self.due = index + (operation.wait_after or 0)
        self._operation, self._backend = operation, backend
        self._call = backend.calls[operation.call]
        self._members = operation.group or range(backend.ranks)
        self._x, self._y, self._handle = (f"{name}{index + 1}" for name in ("x", "y", "handle"))
        tensors = [
            oracle.parts(self._call.kind, operation, len(self._members), tensor)
            for tensor in range(operation.tensors)
        ]
        self._parts = {
            rank: [part for part in parts if part]
            for rank, *parts in zip(self._members, *tensors, strict=True)
            if parts[0]
        }

    def start(self) -> Iterator[Statement]:
        operation, each = self._operation, self._parts.items()
        givers = {rank: parts for rank, parts in each if parts[0].gives}
        yield {rank: f"{self._x} = {self._input(parts)}" for rank, parts in givers.items()}
        if self._call.result is Result.BUFFER:
            lengths = {rank: sum(run.length for run in p.gets) for rank, (p, *_) in each if p.gets}
            blanks = {rank: Run((_UNWRITTEN,), length) for rank, length in lengths.items()}
            yield {rank: f"{self._y} = {self._tensor([run])}" for rank, run in blanks.items()}
        if operation.lag:
            yield {operation.lag[0]: f"import time; time.sleep({operation.lag[1]})"}
        yield {rank: self._issue(parts[0]) for rank, parts in each}
        if operation.dropped:
            yield dict.fromkeys(givers, f"del {self._x}")

    def finish(self) -> Iterator[Statement]:
        call, operation = self._call, self._operation
        if operation.wait_after is not None:
            wait = self._keeping_result(self._backend.wait.format(self._handle))
            yield dict.fromkeys(self._parts, wait)
        if call.afterwards:
            yield dict.fromkeys(self._members, call.afterwards)
        if call.result is Result.IN_PLACE and operation.dropped:
            return
        result = call.unwrap.format(self._x if call.result is Result.IN_PLACE else self._y)
        yield {
            rank: f"check({result}, {self._tensor([run for p in parts for run in p.gets or ()])})"
            for rank, parts in self._parts.items()
            if parts[0].gets
        }

    def _keeping_result(self, expression: str) -> str:
        return f"{self._y} = {expression}" if self._call.result is Result.RETURNED else expression

    def _issue(self, part: Part) -> str:
        operation, backend, members = self._operation, self._backend, self._members
        call = self._call.receiver if self._call.receiver and part.gets else self._call
        peer = (operation.root + 1) % len(members)
        blocks = operation.wait_after is None
        template = call.blocking if blocks else call.started
        assert template
        line = template.format(
            x=self._x,
            y=self._y,
            group=backend.group((operation.group and group_variable(operation.group)) or None),
            reduction=backend.reductions[operation.reduction],
            root=members[operation.root],
            root_index=operation.root,
            peer=members[peer],
            peer_index=peer,
            send_counts=part.send_counts,
            receive_counts=part.receive_counts,
            tag=self.tag,
        )
        # `{group}` may bring its own comma, or be empty.
        line = line.replace("(, ", "(")
        return self._keeping_result(line) if blocks else f"{self._handle} = {line}"

    def _input(self, parts: Sequence[Part]) -> str:
        tensors = [self._tensor([part.gives]) for part in parts if part.gives]
        if self._call.grouped:
            return f"[{', '.join(tensors)}]"
        return f"strided({tensors[0]})" if self._operation.strided else tensors[0]

    def _tensor(self, runs: Sequence[Run]) -> str:
        dtype = self._backend.dtypes[self._operation.dtype]
        if sum(run.length for run in runs) <= _LONGEST_LITERAL:
            values = [value for run in runs for value in run.values()]
            return self._backend.tensor.format(values=values, dtype=dtype)
        pairs = ", ".join(f"({list(run.cycle)}, {run.length})" for run in runs)
        return f"repeated({dtype}, {pairs})"
