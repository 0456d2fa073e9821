"""Gloo's errors."""

import re

from rankle.readers.messages import NUMBER, MessageReader, message
from rankle.readers.progress import BarFinder
from rankle.readers.reader import Line

_PEER = r"\[(?P<peer>[\w.:%]{1,60})\]"


class GlooReader(MessageReader):
    messages = (
        message(
            "gloo.size",
            "op.preamble.length",
            rf"op\.preamble\.length <= op\.nbytes(?:\. (?P<sent>{NUMBER}) vs (?P<room>{NUMBER}))?",
        ),
        message(
            "gloo.mesh",
            "connectfullmesh failed",
            rf"(?:gloo )?connectFullMesh failed(?:.{{0,600}}?(?:remote=|connect |peer ){_PEER})?",
        ),
        message(
            "gloo.interface",
            "unable to find address for",
            r"Unable to find address for: (?P<name>[\w.,-]{1,60})",
        ),
        message("gloo.loopback", "using the loopback address as fallback", once=True),
        message(
            "gloo.timeout",
            "timed out waiting",
            rf"Timed out waiting (?P<limit>{NUMBER})ms for (?:recv|send) operation",
        ),
        message("gloo.closed", "closed by peer", rf"Connection closed by peer {_PEER}"),
        message("gloo.closed", "read error [", rf"Read error {_PEER}"),
    )
    _bars: BarFinder | None = None

    def found(self, kind: str, match: re.Match[str], line: Line) -> None:
        super().found(kind, match, line)
        if kind == "gloo.timeout":
            self._bars = self._bars or BarFinder(self.evidence)
            self._bars.look_around(line)


TEXT_READERS = (GlooReader,)
