"""What DeepSpeed's launcher says of its ranks. When one has failed, it does not say which."""

import re
from dataclasses import replace

from rankle.readers.evidence import Origin
from rankle.readers.exits import ID, STATUS, ExitReader
from rankle.readers.reader import Line


class LauncherReader(ExitReader):
    triggers = ("exits with return code", " spawned with command", "global_rank_mapping=")

    def _exited(self, line: Line, match: re.Match[str]) -> None:
        self.end_somebody(line, int(match[1]))

    def _mapping(self, line: Line, match: re.Match[str]) -> None:
        hosts = re.findall(r"'([\w.-]{1,200})': \[([\d, ]{1,2000})\]", line.text)
        for host, ranks in hosts:
            for local, rank in enumerate(map(int, re.findall(r"\d{1,7}", ranks))):
                origin = Origin(line.origin.source, rank, host=host * (host != "localhost"))
                self.evidence.add_place(origin)
                if host == line.origin.host or len(hosts) == 1:
                    self.evidence.link(replace(line.origin, local_rank=local), rank)

    def _spawned(self, line: Line, match: re.Match[str]) -> None:
        origin = replace(line.origin, rank=None, local_rank=int(match[2]), pid=int(match[1]))
        self.evidence.add_place(origin, pid=match[1])

    rules = (
        (rf"exits with return code = {STATUS}", _exited),
        (r"global_rank_mapping=", _mapping),
        (rf"process {ID} spawned with command: .*?--local_rank={ID}", _spawned),
    )


TEXT_READERS = (LauncherReader,)
