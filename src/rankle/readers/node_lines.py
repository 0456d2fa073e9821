"""For what a node's own tools print: `dmesg`, the journal, a device's monitor."""

import re
from typing import ClassVar

from rankle.readers.evidence import Origin
from rankle.readers.messages import Message, MessageReader
from rankle.readers.reader import Line

_HOST = r"([A-Za-z][\w.-]{0,100})"
_PREFIX = re.compile(rf"(?:^|\s){_HOST} kernel: |^(?!NVRM|kernel){_HOST}: +(?:\[|NVRM: )")
_COMMAND = re.compile(
    rf"(?:\bssh (?:-\w+ )*(?:\w+@)?{_HOST}|(?:-w|--nodelist)[ =]{_HOST}"
    rf"|\w@{_HOST}(?!.*\bssh )\S*[: ])"
    r".{0,80}?\b(?:dmesg|journalctl|nvidia-smi|/var/log/)"
)
_MOST_LOOKS = 40


class NodeReader(MessageReader):
    """Its events are a host's, and no rank's. They were printed for whoever asked, afterwards."""

    messages: ClassVar[tuple[Message, ...]] = ()
    _looks_back = 0

    def found(self, kind: str, match: re.Match[str], line: Line) -> None:
        host = line.origin.host or self._host(line)
        origin = Origin(
            line.origin.source, host=host, tag="the kernel" + f" of {host}" * bool(host)
        )
        text, fields = line.raw[match.start() :], match.groupdict()
        # An old line and a new one are not the same.
        fields |= {"afterwards": line.when or "yes"}
        self.evidence.add_event(kind, origin, line.number, text, **fields)

    def _host(self, line: Line) -> str:
        """From its prefix, or from the command above it."""
        found = _PREFIX.search(line.raw[:300])
        if not found and self._looks_back < _MOST_LOOKS:
            self._looks_back += 1
            found = next(
                filter(None, (_COMMAND.search(each[:300]) for each in line.before())), None
            )
        return next(filter(None, found.groups())) if found else ""
