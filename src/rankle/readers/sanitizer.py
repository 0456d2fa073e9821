"""ThreadSanitizer's reports."""

from rankle.readers.reader import Line, TextReader


class RaceReader(TextReader):
    triggers = ("threadsanitizer:",)

    def read(self, line: Line) -> int:
        return 0
