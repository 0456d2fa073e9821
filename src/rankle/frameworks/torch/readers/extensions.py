"""PyTorch's just-in-time build of extensions, whose log stops when it waits for a lock file."""

from rankle.readers.evidence import Evidence
from rankle.readers.messages import pattern
from rankle.readers.reader import Line, TextReader

_ROOT = pattern(r"Using (?P<root>\S{1,300}) as PyTorch extensions root")
_WENT_ON = pattern(r"(?:Loading|Building) extension module|Emitting ninja build file")
_LINES_OF_A_LAST_GASP = 200
"""A traceback after Ctrl-C may follow the line. A longer log has gone on."""


class BuildReader(TextReader):
    triggers = ("as pytorch extensions root",)

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._last: tuple[Line, str] | None = None

    def read(self, line: Line) -> int:
        if match := _ROOT.search(line.raw):
            self._last = line, match["root"]
            return _LINES_OF_A_LAST_GASP
        if self._last and (
            line.number - self._last[0].number >= _LINES_OF_A_LAST_GASP or _WENT_ON.search(line.raw)
        ):
            self._last = None
        return 0

    def finish(self) -> None:
        if self._last:
            line, root = self._last
            self.evidence.add_event("torch.build", line.origin, line.number, line.text, root=root)
