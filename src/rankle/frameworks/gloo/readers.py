"""Gloo's errors."""

from rankle.readers.messages import NUMBER, MessageReader, message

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
        message("gloo.mesh", "] connect [", rf"gloo/.{{0,60}}?\] connect {_PEER}"),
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
    timeouts = ("gloo.timeout",)


TEXT_READERS = (GlooReader,)
