"""What the user asked of a watch, and the little that the wrapper and the watcher say."""

import signal
from dataclasses import dataclass

from rankle.output import Outputs

STOPPING_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}
SNAPSHOT_TAKEN = b"."
ENDED_BY_RANKLE = b"!"


@dataclass(frozen=True)
class Options:
    outputs: Outputs
    folder: str = "rankle-incidents"
    keep: bool = False
    timeout: float | None = None
    preload: bool = True
    sanitize: bool = False
    sanitizer_runtime: str | None = None
