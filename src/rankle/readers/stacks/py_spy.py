"""py-spy's `dump`, as text and as JSON."""

import re

import msgspec

from rankle.model.threads import Frame, Gil
from rankle.readers.evidence import Evidence, Origin
from rankle.readers.reader import JsonReader, Line
from rankle.readers.stacks.base import FOLLOW, Dump, Stack, StackReader, deliver

_PROCESS = re.compile(r"\s*Process (\d{1,9}): (.*)")
_THREAD = re.compile(
    r'\s*Thread (0x[0-9A-Fa-f]{1,16}|\d{1,18}) \((idle|active|gil)([+\w]*)\)(?:: "(.*)")?'
)
_FRAME = re.compile(r"\s*(\S.{0,2000}?) \(([^\s()][^()]*?)(?::(\d{1,9}))?\)$")
_BARE_FRAME = re.compile(r"\s*[\w<>.]+ \([^\s()]+\.py:\d+\)$")
_VARIABLE = re.compile(r"\s*\w+: ")


class PySpyReader(StackReader):
    triggers = ("python v", " (idle)", " (active", " (gil")
    faint_triggers = (".py:",)

    def read(self, line: Line) -> int:
        if re.match(r"\s*Python v\d", line.text):
            above = (_PROCESS.search(text) for text in line.before()[:6])
            process = next(filter(None, above), None)
            begun = self.dump_at(line, is_new=True)
            begun.pid, begun.command = (int(process[1]), process[2]) if process else (None, "")
            return FOLLOW
        if thread := _THREAD.match(line.text):
            name, earlier = thread[4] or "", self.dumps.get(line.origin)
            is_main = name == "MainThread"
            again = is_main and earlier is not None and any(s.is_main for s in earlier.stacks)
            # A sleeping holder of the GIL is shown as merely idle, so no mark proves nothing.
            gil = Gil.HOLDS if "gil" in thread[2] + thread[3] else Gil.UNKNOWN
            tid = int(thread[1], 16 if thread[1].startswith("0x") else 10) % (1 << 62)
            stack = Stack(tid, name, gil=gil, running=thread[2] == "active", is_main=is_main)
            self.begin(self.dump_at(line, is_new=again), stack)
            return FOLLOW
        dump, current = self.open_stack(line)
        frame = _FRAME.match(line.text)
        if not frame or _VARIABLE.match(line.text):
            return 0
        is_fragment = current is None or (current.tid < 0 and _is_set_apart(line))
        if is_fragment and _BARE_FRAME.match(line.text):
            # A paste that has lost its headings. Each run of frames is another process's.
            dump = self.dump_at(line, is_new=True)
            self.begin(dump, current := Stack(-2, is_main=True))
        if not (dump and current):
            return 0
        if re.search(r"[./<]", frame[2]) or frame[2].startswith("python"):
            _add(current, frame[1], frame[2], int(frame[3]) if frame[3] else None)
            dump.last_line = line.number
        return FOLLOW

    def complete(self, dump: Dump) -> None:
        # One line of that shape may be anything.
        dump.stacks = [s for s in dump.stacks if s.tid >= 0 or len(s.python) + len(s.native) > 1]
        for stack in dump.stacks:
            stack.is_main |= stack.tid == dump.pid


def _is_set_apart(line: Line) -> bool:
    return not any(_FRAME.match(above) for above in line.before(4000)[:1])


def _add(stack: Stack, function: str, file: str, line: int | None) -> None:
    if re.search(r"\.so(\.|$)", file) or not line:
        stack.add(Frame("??" if function.startswith("0x") else function, library=file), native=True)
    else:
        is_native = re.search(r"\.(c|cc|cpp|cxx|h|hpp|S|cu|rs)$", file) is not None
        stack.add(Frame(function, file, line), native=is_native)


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: int = 0


class _Thread(msgspec.Struct):
    pid: int
    thread_id: int
    owns_gil: bool
    frames: list[_Frame]
    active: bool = False
    os_thread_id: int | None = None
    thread_name: str | None = None


def _read_json(document: object, origin: Origin, evidence: Evidence) -> bool:
    try:
        threads = msgspec.convert(document, list[_Thread])
    except msgspec.ValidationError:
        return False
    dumps: dict[int, Dump] = {}
    for thread in threads:
        pid, tid = thread.pid % (1 << 31), (thread.os_thread_id or thread.thread_id) % (1 << 62)
        name, gil = thread.thread_name or "", Gil.HOLDS if thread.owns_gil else Gil.UNKNOWN
        is_main = name == "MainThread" or tid == pid
        stack = Stack(tid, name, gil=gil, running=thread.active, is_main=is_main)
        for frame in thread.frames:
            _add(stack, frame.name, frame.filename, frame.line % (1 << 31))
        dumps.setdefault(pid, Dump(origin, 0, None, pid)).stacks.append(stack)
    for dump in dumps.values():
        deliver(dump, evidence)
    return bool(dumps)


JSON_READER = JsonReader(("owns_gil",), _read_json)
