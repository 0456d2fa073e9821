"""The checks of an NCCL wheel."""

import re
from collections.abc import Iterator
from pathlib import Path

from rankle.collect.native.binaries import open_binary
from rankle.frameworks import nccl
from rankle.frameworks.nccl.probe import layout
from wheel_checks import common
from wheel_checks.common import FAILED, NOTE, OK, Result, verdict

LIBRARY = "nvidia/nccl/lib/libnccl.so.2"

# For each of a layout's offsets: the member, and a function that uses it.
_MEMBERS = {
    "hash": ("commHash", "ncclCommsCompare"),
    "rank": ("rank", "pncclCommUserRank"),
    "gpu": ("nvmlDev", "commAlloc"),
    "bus": ("busId", "commAlloc"),
    "error": ("asyncResult", "pncclCommGetAsyncError"),
    "launched": ("seqNumber", "ncclProfilerStartTaskEvents"),
    "end_magic": ("endMagic", "CommCheck"),
}
_THREAD = re.compile(r"\w+(Thread(Main|Func)?|Service(UDS)?|ProxyProgress)\(void\*\)$")


def check(folder: Path) -> Iterator[Result]:
    path = folder / LIBRARY
    if not (binary := open_binary(str(path))):
        raise ValueError(f"{LIBRARY} is no ELF file")
    version = binary.text_after(layout.BANNER).partition("+")[0]
    yield verdict(version, f"NCCL's version: {version or 'not found'}")
    missing = [name for name in layout.SYMBOLS if binary.symbol(name) is None]
    yield verdict(not missing, f"the list of communicators{f' lacks {missing}' * bool(missing)}")
    symbols, described = common.symbols(path), common.section(path, ".debug_str")
    if version and not missing:
        yield _from_dwarf(path, version) if described else _from_code(path, version, symbols)
    functions = {name for _, kind, name in symbols if kind in "tTW"}
    # An inlined function has a frame only where there is DWARF.
    names = functions | set(described.decode(errors="replace").split("\0"))
    for pattern in common.patterns_in(nccl):
        if "nccl" in pattern and "::" not in pattern:
            yield common.check_functions(pattern, names)
    rests = re.compile("|".join(common.rests()))
    others = sorted(name for name in functions if _THREAD.match(name) and not rests.search(name))
    yield NOTE if others else OK, f"threads that are not idle by their own name: {others or 'none'}"
    yield from common.check_messages("nccl", common.section(path, ".rodata"))


def _from_dwarf(path: Path, version: str) -> Result:
    by_kind = tuple(map(int, version.split(".")[:2])) >= (2, 26)
    members = {name: member for name, (member, _) in _MEMBERS.items()}
    members |= {"start": "startMagic", "size": "nRanks"}
    if not by_kind:
        members["launched"] = "collOpCount"
    questions = {name: f"&((struct ncclComm *) 0)->{member}" for name, member in members.items()}
    questions["kinds"] = "sizeof(((struct ncclComm *) 0)->seqNumber) / 8"
    commands = (f'-ex=printf "{name}=%ld\\n", {each}' for name, each in questions.items())
    output = common.output_of(
        "gdb", "-nx", "-batch", "-ex=set max-value-size unlimited", *commands, path
    )
    found = {name: int(value) for name, value in re.findall(r"^(\w+)=(\d+)$", output, re.M)}
    if lacking := [each for name, each in questions.items() if name not in found]:
        return FAILED, f"its DWARF does not give {lacking}"
    if (found["start"], found["size"] - found["rank"], found["kinds"]) != (
        0,
        4,
        layout.COLLECTIVES,
    ):
        return FAILED, f"a communicator has changed in more than its offsets: {found}"
    offsets = [found[name] for name in _MEMBERS]
    if layout.LAYOUTS.get(version) == layout.Layout(*offsets, by_kind):
        return OK, "a communicator's layout, by its DWARF"
    row = ", ".join(map(str, offsets)) + ", by_kind=False" * (not by_kind)
    return FAILED, f'add to LAYOUTS: "{version}": Layout({row}),'


def _from_code(path: Path, version: str, symbols: list[tuple[int, str, str]]) -> Result:
    """Can only confirm a row. To make one, read these functions beside a release's with DWARF."""
    starts = sorted({address for address, _, _ in symbols})
    operands: dict[str, set[int]] = {}
    for field, (_, function) in _MEMBERS.items():
        named = re.compile(rf"{function}(\(.*\))?$")
        operands[field] = set()
        for start in (
            address for address, kind, name in symbols if kind in "tT" and named.match(name)
        ):
            stop = next(each for each in starts if each > start)
            code = common.output_of(
                "objdump", "-d", f"--start-address={start}", f"--stop-address={stop}", path
            )
            operands[field] |= {int(n, 16) for n in re.findall(r"0x(\w{5,6})\((?!%rip)", code)}
            # An array's place may be added to its index.
            operands[field] |= {8 * int(n, 16) for n in re.findall(r"add +\$0x(\w{5}),", code)}
    if (row := layout.LAYOUTS.get(version)) and all(
        getattr(row, f) in operands[f] for f in _MEMBERS
    ):
        return OK, "a communicator's layout, by its code: it has no DWARF"
    hints = "; ".join(f"{f} in {_MEMBERS[f][1]}: {sorted(operands[f])}" for f in _MEMBERS)
    return FAILED, f"no DWARF, and no row in LAYOUTS that fits its code. Look for {hints}"
