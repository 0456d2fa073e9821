"""Lines in which a program says which rank it is, and on which host."""

import re

from rankle.readers.evidence import Origin
from rankle.readers.reader import Line, TextReader

_RANK = re.compile(
    r"(?i)(?<!local[ _])(?<!node[ _])(?<![a-z])"
    r"(?:rank[ =:]{1,2}(\d{1,7})\b|process (\d{1,7}) of \d)"
)
_HOST = re.compile(r"(?i)(?:\bon (?:host|node)|\bhost(?:name)?[=:]) ?([a-z][\w.-]{0,100}[a-z\d])\b")
_ABOUT_ANOTHER = re.compile(r"(?i)connect|master|peer|store|from rank|port\b")


class IntroductionReader(TextReader):
    triggers = ()
    faint_triggers = (" on host ", " on node ", "host=", "hostname=", "host: ", "hostname: ")

    def read(self, line: Line) -> int:
        text = line.text[:300]
        ranks, hosts = _RANK.findall(text), _HOST.findall(text)
        rank = int("".join(ranks[0])) if len(ranks) == 1 else None if ranks else line.origin.rank
        if rank is not None and len(hosts) == 1 and not _ABOUT_ANOTHER.search(text):
            self.evidence.add_place(Origin(line.origin.source, rank, host=hosts[0]))
        return 0
