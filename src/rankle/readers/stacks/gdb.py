"""gdb's `bt`, `thread apply all bt` and `py-bt`."""

import re
import signal

from msgspec.structs import replace

from rankle.knowledge import glibc
from rankle.knowledge.framework import any_named
from rankle.model.endings import Crash
from rankle.model.threads import Frame
from rankle.readers.evidence import Evidence, Origin
from rankle.readers.reader import Line
from rankle.readers.stacks.base import FOLLOW, Dump, Stack, StackReader

_THREAD = re.compile(
    r"\s*(?:\[(?:Switching to|Current) t|T)hread (?:is )?(?:\d{1,6}\.)?(\d{1,6}) "
    r"\((?:Thread 0x\w+ \()?(?:LWP|process) (\d{1,9})\)?(?: \"([^\"]*)\")?"
)
_FRAME = re.compile(r"\s*#(\d{1,6})\s+(?:0x[0-9a-fA-F]+ in )?(\S.*)")
_NOT_GDB = re.compile(r"\+0x[0-9a-f]+\)|from \S+\.py:\d|^\s*#\d+ (\d(?!x)|\[|building)")
_LOOKS_LIKE_GDB = re.compile(r"0x[0-9a-fA-F]+ in | \(|\.\w{1,3}:\d+$")
_CUT_FRAME = re.compile(r"\s*#\d+ +0x0000[0-9a-f]{12} in ")
_LOCATION = re.compile(r" (?:at (\S+):(\d{1,9})|from (\S+))\s*$")
_ARGUMENTS = re.compile(r" \((?:[\w#]+(?:@entry)?=|\.\.\.\)|\)\s*$)| \.\.\. ")
_PYTHON_FRAME = re.compile(r'\s*File "(.+)", line (\d{1,9}), in (\S+)')
_SIGNAL = re.compile(r"(?:received|terminated with) signal (SIG[A-Z]+)")
_THROWN = re.compile(r"<typeinfo for ([^>]{1,200})>|std::__throw_([a-z_]+?)(?:_fmt)?\b")
_ABORTS = re.compile(r"^_*(GI_)*abort$")
_LONGEST_FRAME = 32 << 10


class GdbReader(StackReader):
    triggers = ("#0 ", "(lwp ", "received signal sig", "terminated with signal sig")
    faint_triggers = (" 0x0000",)

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._unfinished: dict[Origin, str] = {}
        self._numbers: dict[Origin, dict[int, int]] = {}

    def read(self, line: Line) -> int:
        text = line.text
        frame = _FRAME.match(text)
        if not frame and self._continues(line):
            return FOLLOW
        self._end_frame(line.origin)
        if thread := _THREAD.match(text):
            self._begin_thread(line, int(thread[1]), int(thread[2]), thread[3] or "")
        elif frame and not _NOT_GDB.search(text):
            return self._begin_frame(line, int(frame[1]), frame[2])
        elif (struck := _SIGNAL.search(text)) and re.match(r"\s*(Program|Thread \d)", text):
            number = getattr(signal, struck[1], None)
            if number in glibc.FATAL_SIGNALS:
                self.dump_at(line).crash = Crash(int(number))
        elif (python := _PYTHON_FRAME.match(text)) and _is_under_py_bt(line):
            dump, stack = self.open_stack(line)
            if dump and stack:
                stack.add(Frame(python[3], python[1], int(python[2])), native=False)
                dump.last_line = line.number
        else:
            return 0
        return FOLLOW

    def _continues(self, line: Line) -> bool:
        """gdb wraps a long frame, and a paste may lose the indentation of the rest."""
        begun, (dump, _) = self._unfinished.get(line.origin), self.open_stack(line)
        rest = line.text.strip()
        if not (begun and dump) or _LOCATION.search(begun) or len(begun) > _LONGEST_FRAME:
            return False
        is_open = begun.count("(") > begun.count(")") or "(" not in begun
        goes_on = rest.startswith(("at ", "from ", "(")) or (is_open and not _THREAD.match(rest))
        if rest and (not goes_on or rest.startswith("(gdb)")):
            return False
        if rest:
            self._unfinished[line.origin], dump.last_line = f"{begun} {rest}", line.number
        return True

    def _begin_thread(self, line: Line, number: int, tid: int, name: str) -> None:
        # gdb numbers each process's threads from 1, so a number that recurs is another process.
        is_new = self._numbers.get(line.origin, {}).get(number, tid) != tid
        earlier = self.dumps.get(line.origin)
        dump = self.dump_at(line, is_new=is_new)
        if dump is not earlier:
            self._numbers[line.origin] = {}
        self._numbers.setdefault(line.origin, {})[number] = tid
        dump.stacks = [stack for stack in dump.stacks if stack.tid != tid]
        self.begin(dump, Stack(tid, name, is_main=number == 1))

    def _begin_frame(self, line: Line, number: int, text: str) -> int:
        dump, stack = self.open_stack(line)
        if number == 0:
            if not _LOOKS_LIKE_GDB.search(line.text):
                return 0
            # After a switch of thread, frame 0 is printed once by itself and then again by `bt`.
            repeated = stack is not None and len(stack.native) <= 1
            current = self.dump_at(line)
            if current is dump and stack and repeated:
                stack.native.clear()
            else:
                self.begin(current, Stack(-2 - len(current.stacks)))
        elif dump is None:
            if not _CUT_FRAME.match(line.text):
                return 0
            current = self.dump_at(line)
            self.begin(current, Stack(-2 - len(current.stacks)))
        self.dumps[line.origin].last_line = line.number
        self._unfinished[line.origin] = text
        return FOLLOW

    def _end_frame(self, origin: Origin) -> None:
        text, dump = self._unfinished.pop(origin, None), self.dumps.get(origin)
        if not (text and dump and dump.stacks):
            return
        dump.stacks[-1].add(_parse_frame(text), native=True)
        if thrown := _THROWN.search(text):
            dump.stacks[-1].thrown = dump.stacks[-1].thrown or thrown[1] or f"std::{thrown[2]}"

    def finish(self) -> None:
        for origin in list(self._unfinished):
            self._end_frame(origin)
        super().finish()

    def complete(self, dump: Dump) -> None:
        known = [stack.tid for stack in dump.stacks if stack.tid > 0]
        aborting = next((s for s in dump.stacks if any_named(s.native[:8], _ABORTS)), None)
        if aborting or dump.crash:
            # In a core, gdb's thread 1 is the one that crashed, and need not be the main one.
            # gdb opens a core with frame 0 of that thread alone.
            marked = (s for s in dump.stacks if s.tid < 0 or s.is_main)
            crashed = aborting or max(marked, key=lambda s: len(s.native) > 1, default=None)
            crashed = crashed or next(iter(dump.stacks), None)
            dump.crash = _crash_in(crashed, dump.crash or Crash(signal.SIGABRT))
            for stack in dump.stacks:
                stack.is_main = stack.tid == min(known, default=0)
        main = next((stack for stack in dump.stacks if stack.is_main), None)
        dump.pid = main.tid if main else None
        for stack in dump.stacks:
            if main and stack is not main and stack.name == main.name:
                stack.name = ""


def _is_under_py_bt(line: Line) -> bool:
    heading = next((above for above in line.before()[:400] if "Traceback" in above), "")
    return "most recent call first" in heading


def _crash_in(stack: Stack | None, crash: Crash) -> Crash:
    if stack is None:
        return crash
    handlers = [i for i, f in enumerate(stack.native) if "signal handler called" in f.function]
    return replace(
        crash,
        tid=stack.tid if stack.tid > 0 else None,
        exception_type=stack.thrown if any_named(stack.native, glibc.TERMINATES) else "",
        native=tuple(stack.native[handlers[-1] + 1 if handlers else 0 :]),
        python=tuple(stack.python),
    )


def _parse_frame(text: str) -> Frame:
    file = number = library = None
    if location := _LOCATION.search(text):
        file, number, library = location.groups()
        text = text[: location.start()]
    if arguments := _ARGUMENTS.search(text):
        text = text[: arguments.start()]
    function = re.sub(r"@@?[A-Z][\w.]*$", "", text.strip())
    return Frame(function, file, int(number) if number else None, library)
