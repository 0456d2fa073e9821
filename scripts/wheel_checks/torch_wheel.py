"""The checks of a PyTorch wheel."""

import ast
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path

from rankle.collect.native.binaries import open_binary
from rankle.frameworks import gloo, nccl, torch
from rankle.frameworks.torch.probe import layout
from wheel_checks import common, headers
from wheel_checks.common import FAILED, NOTE, OK, Result, verdict

LIBRARIES = tuple(
    f"torch/lib/lib{n}.so" for n in ("torch_cpu", "torch_cuda", "torch_python", "c10")
)
LIBRARY, _CUDA = LIBRARIES[:2]

_IS_OF_TORCH = re.compile(r"::|uv_")
_KERNELS = re.compile(r"(\w+ )?(at::|std::|dnnl|mkl_|cutlass)")
_RECORDER = re.compile(r"c10d::\w*FlightRecorder.*\)::(instance|registry)$")
_WATCHDOG = re.compile(r"c10d::[\w:]+::(runLoop|\w+Watchdog|watchdogHandler|heartbeatMonitor)\(\)$")
_STARTS_OR_WRAPS = re.compile(r"::(start|stop|ncclComm)\w*\(")


def check(folder: Path) -> Iterator[Result]:
    paths = [folder / name for name in LIBRARIES if (folder / name).exists()]
    symbols = {path: common.symbols(path) for path in paths}
    functions = {
        name
        for listed in symbols.values()
        for _, kind, name in listed
        if kind in "tTW" and not _KERNELS.match(name)
    }
    yield from _recorders(symbols)
    old_strings = not any("__cxx11" in name for name in functions if name.startswith("c10d::"))
    yield from _layout(folder / "torch/include", old_strings)
    yield from _functions(functions)
    text = [common.section(path, ".rodata") for path in paths]
    for part in ("distributed", "multiprocessing", "utils"):
        text += (file.read_bytes() for file in (folder / "torch" / part).rglob("*.py"))
    # A build for CPUs has no watchdog to print anything.
    otherwise = FAILED if (folder / _CUDA).exists() else NOTE
    for name in ("torch", "gloo"):
        yield from common.check_messages(name, b"\0".join(text), otherwise)
    yield _operations((folder / "torch/distributed/distributed_c10d.py").read_text())


def _recorders(symbols: dict[Path, list[tuple[int, str, str]]]) -> Iterator[Result]:
    count = 0
    for path, listed in symbols.items():
        binary, known = open_binary(str(path)), (*layout.INSTANCES, layout.REGISTRY)
        used = {
            binary.symbol(name) for where, name in known if binary and re.match(where, path.name)
        }
        for address, _, name in listed:
            if _RECORDER.match(name):
                count += 1
                how = "read" if address in used else "NOT read"
                yield verdict(
                    address in used, f"{path.name}: {re.sub('[(].*[)]', '()', name)} is {how}"
                )
    if not count:
        yield FAILED, "it has no symbol of a recorder"


def _layout(include: Path, old_strings: bool) -> Iterator[Result]:
    try:
        found = headers.measure(include, old_strings) | {"old_strings": old_strings}
    except (OSError, ValueError) as error:
        yield FAILED, f"the recorder's header does not compile: {error}"
        return
    expected = {name: getattr(layout, name) for name in found if name.isupper()}
    expected["statuses"] = layout.STATUSES.get(found["size"])
    if found["epoch"] is None:
        expected["EPOCH"] = None
    wrong = {name: found[name] for name, offset in expected.items() if found[name] != offset}
    yield verdict(not wrong, f"the recorder's offsets{f' are {wrong}' if wrong else ''}")
    fields = dataclasses.fields(layout.EntryLayout)
    entry = layout.EntryLayout(**{field.name: found[field.name] for field in fields})
    if entry in layout.ENTRY_LAYOUTS:
        yield OK, f"an entry has {entry.size} bytes{', with old strings' * old_strings}"
    else:
        yield FAILED, f"add to ENTRY_LAYOUTS: {entry}"


def _functions(functions: set[str]) -> Iterator[Result]:
    for pattern in filter(_IS_OF_TORCH.search, common.patterns_in(torch, gloo, nccl)):
        # No wheel has every backend for GPUs. One whose names have changed fails below.
        yield common.check_functions(pattern, functions, NOTE if "NCCL" in pattern else FAILED)
    rests = re.compile("|".join(common.rests()))
    for name in sorted(filter(_WATCHDOG.match, functions)):
        if not _STARTS_OR_WRAPS.search(name):
            is_known = rests.search(name)
            yield verdict(
                is_known, f"a thread in {name} is {'' if is_known else 'NOT '}taken as idle"
            )


def _hands_on(function: ast.FunctionDef) -> bool:
    """To a known call, in which its thread or its recorder will be seen."""
    calls = (node for node in ast.walk(function) if isinstance(node, ast.Call))
    return any(getattr(call.func, "id", "") in torch.CALL_NAMES for call in calls)


def _operations(source: str) -> Result:
    """One communicates if it can be asked not to wait, or if it waits for a `Work`."""
    unknown = {
        function.name
        for function in ast.parse(source).body
        if isinstance(function, ast.FunctionDef) and not function.name.startswith("_")
        if not _hands_on(function)
        for node in ast.walk(function)
        if getattr(node, "arg", "") == "async_op" or getattr(node, "attr", "") == "wait"
    } - torch.CALL_NAMES
    return verdict(
        not unknown, f"unknown calls in distributed_c10d.py: {sorted(unknown) or 'none'}"
    )
