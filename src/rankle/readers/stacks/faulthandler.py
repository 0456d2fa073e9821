"""What Python's faulthandler prints, on a fatal signal, a time-out or a request."""

import re
import signal

from msgspec.structs import replace

from rankle.knowledge.glibc import FATAL_SIGNALS
from rankle.model.endings import Crash
from rankle.model.threads import Frame
from rankle.readers.exits import SIGNALS
from rankle.readers.reader import Line
from rankle.readers.stacks.base import FOLLOW, Dump, Stack, StackReader

_SIGNALS = {text: number for text, number in SIGNALS.items() if number in FATAL_SIGNALS}
_SIGNALS["Floating-point exception"] = signal.SIGFPE
_FATAL = re.compile(r"Fatal Python error: (.*)")
_THREAD = re.compile(
    r"(?:(Current t|T)hread 0x([0-9a-f]{1,16}) (?:\[(.*)\] )?|Stack )\(most recent call first\)"
)
_FRAME = re.compile(r'\s*File "(.+)", line (\d{1,9}) in (.+)')


class FaulthandlerReader(StackReader):
    triggers = ("fatal python error: ", "(most recent call first)")

    def read(self, line: Line) -> int:
        if fatal := _FATAL.search(line.text):
            # Any other fatal error ends in abort().
            number = next((n for text, n in _SIGNALS.items() if text in fatal[1]), signal.SIGABRT)
            self.dump_at(line, is_new=True).crash = Crash(int(number))
            return FOLLOW
        if thread := _THREAD.search(line.text):
            tid, earlier = int(thread[2] or "1", 16) % (1 << 62), self.dumps.get(line.origin)
            again = earlier is not None and any(stack.tid == tid for stack in earlier.stacks)
            stack = Stack(tid, thread[3] or "", crashed=thread[1] != "T")
            self.begin(self.dump_at(line, is_new=again), stack)
            return FOLLOW
        dump, current = self.open_stack(line)
        if dump and current and (frame := _FRAME.match(line.text)):
            current.add(Frame(frame[3], frame[1], int(frame[2])), native=False)
            dump.last_line = line.number
            return FOLLOW
        return 0

    def complete(self, dump: Dump) -> None:
        if dump.stacks:
            dump.stacks[-1].is_main = True
        crashed = next((stack for stack in dump.stacks if stack.crashed), None)
        if dump.crash and crashed:
            dump.crash = replace(dump.crash, python=tuple(crashed.python))
