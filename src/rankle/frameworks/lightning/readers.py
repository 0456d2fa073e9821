"""What Lightning prints as its ranks start."""

import re

from rankle.readers.messages import RANK, MessageReader, message
from rankle.readers.reader import Line


class StartReader(MessageReader):
    messages = (
        message(
            "torch.started",
            "global_rank: ",
            rf"GLOBAL_RANK: (?P<member>{RANK}), MEMBER: {RANK}/(?P<size>{RANK})",
        ),
        message("torch.all-started", "processes registered", once=True),
    )

    def found(self, kind: str, match: re.Match[str], line: Line) -> None:
        if kind == "torch.started":
            self.evidence.world_size = max(self.evidence.world_size or 0, int(match["size"]))
        super().found(kind, match, line)


TEXT_READERS = (StartReader,)
