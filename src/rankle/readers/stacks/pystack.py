"""pystack's `remote` and `core`."""

import re

from rankle.model.threads import Frame, Gil
from rankle.readers.reader import Line
from rankle.readers.stacks.base import FOLLOW, Dump, Stack, StackReader

_THREAD = re.compile(r"\s*Traceback for thread (\d{1,9}) (?:\((.*?)\) )?\[(.*?)\]")
_FRAME = re.compile(r'\s*\((C|Python)\) File "(.*?)", line (\d{1,9}), in (.*)')
_LIBRARY = re.compile(r"(?: \(inlined\))? \(([^()]*)\)$")


class PystackReader(StackReader):
    triggers = ("traceback for thread ",)

    def read(self, line: Line) -> int:
        if thread := _THREAD.match(line.text):
            gil = Gil.HOLDS if "Has the GIL" in thread[3] else Gil.NEITHER
            gil = Gil.WAITS if "Waiting for the GIL" in thread[3] else gil
            earlier = self.dumps.get(line.origin)
            # A process has one holder of the GIL at most.
            again = gil is Gil.HOLDS and earlier and any(s.gil is gil for s in earlier.stacks)
            stack = Stack(int(thread[1]), thread[2] or "", gil=gil, outermost_first=True)
            self.begin(self.dump_at(line, is_new=bool(again)), stack)
            return FOLLOW
        dump, current = self.open_stack(line)
        if not (dump and current):
            return 0
        if not (frame := _FRAME.match(line.text)):
            if line.text.startswith(" " * 8) and line.number <= dump.last_line + 2:
                current.quote(line.text)
            return 0
        dump.last_line = line.number
        file, number, function = frame[2], int(frame[3]), frame[4]
        if frame[1] == "Python":
            current.add(Frame(function, file, number), native=False)
            return FOLLOW
        library = _LIBRARY.search(function)
        function = re.sub(r"@@?[A-Z][\w.]*$", "", function[: library.start() if library else None])
        name = "??" if function == "???" else function
        native = Frame(name, file if number else None, number or None, library and library[1])
        current.add(native, native=True)
        return FOLLOW

    def complete(self, dump: Dump) -> None:
        if not dump.stacks:
            return
        main = min(dump.stacks, key=lambda stack: stack.tid)
        main.is_main, dump.pid, inherited = True, main.tid, main.name
        for stack in dump.stacks:
            stack.name = "" if stack.name == inherited else stack.name
