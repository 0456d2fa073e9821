"""All that a program may rely on, one fact a line. `fixtures/contracts/` has each release's."""

import inspect

import msgspec
import typer

import rankle
from rankle.analysis.diagnose import codes
from rankle.model.report import Report, Verdict
from rankle.model.searches import FuzzFinding, FuzzReport, HuntFinding, HuntReport
from rankle.output import exit_status


def facts(app):
    yield from _commands(app)
    yield from (f"code {name}" for name in codes())
    for verdict in Verdict:
        yield f"verdict {verdict.value} exits with {exit_status(Report(1, verdict, ''))}"
    for kind in (Report, HuntReport, FuzzReport, HuntFinding, FuzzFinding):
        yield from _fields(kind.__name__, msgspec.inspect.type_info(kind))
    for name in rankle.__all__:
        yield f"export {name}"
        if inspect.isfunction(function := getattr(rankle, name)):
            for place, each in enumerate(inspect.signature(function).parameters.values()):
                yield f"export {name} takes {each.name} at {place}, {each.kind.description}"


def _commands(app):
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name}"
        for each in command.params:
            for flag in (*each.opts, *each.secondary_opts):
                if flag.startswith("-"):
                    takes = "nothing" if each.is_flag else "a value"
                    yield f"command {name} {flag} takes {takes}, by default {each.default}"


def _fields(path, kind):
    if isinstance(kind, msgspec.inspect.StructType):
        for field in kind.fields:
            yield from _fields(f"{path}.{field.encode_name}", field.type)
    elif isinstance(kind, msgspec.inspect.VarTupleType):
        yield from _fields(f"{path}[]", kind.item_type)
    elif isinstance(kind, msgspec.inspect.UnionType):
        for each in kind.types:
            yield from _fields(path, each)
    elif isinstance(kind, msgspec.inspect.EnumType):
        yield from (f"json {path} may be {each.value}" for each in kind.cls)
    else:
        yield f"json {path} may be {type(kind).__name__.removesuffix('Type').lower()}"
