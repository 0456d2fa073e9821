"""What DeepSpeed's launcher says when a rank has failed. It does not say which."""

import re

from rankle.readers.exits import STATUS, ExitReader
from rankle.readers.reader import Line


class LauncherReader(ExitReader):
    triggers = ("exits with return code",)

    def _exited(self, line: Line, match: re.Match[str]) -> None:
        self.end_somebody(line, int(match[1]))

    rules = ((rf"exits with return code = {STATUS}", _exited),)


TEXT_READERS = (LauncherReader,)
