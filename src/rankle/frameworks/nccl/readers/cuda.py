"""CUDA's errors that a kernel caused, and the line that a kernel prints for a failed assertion."""

import re
from dataclasses import replace

from rankle.frameworks.nccl.warnings import KERNEL_FAULT
from rankle.readers.messages import RANK, MessageReader, message, pattern
from rankle.readers.reader import Line

_WHO = pattern(
    rf"\[rank({RANK})\]:|(?:\(default_pg\) Rank |\[TC\]\[rank=(?=\d+\]\[name=0\]))({RANK})\]"
)
"""A prefix, or a watchdog's header in the default group."""
_PLACE = re.compile(r"(?<![\w.+-])([\w.+-]{1,100}:\d{1,7}): ")
_SETS = pattern(r"(?:^\s*|[$+] |export |env |=\S{0,200} )CUDA_LAUNCH_BLOCKING=1\b")
_LOOK_BACK = 2000


class CudaReader(MessageReader):
    messages = (
        message("cuda.error", "cuda error", rf"CUDA error: (?:an |the )?(?P<error>{KERNEL_FAULT})"),
        message(
            "cuda.assertion",
            "] assertion `",
            r"thread: \[[\d,]{5,30}\] (?P<claim>Assertion `.{1,200}?` failed)",
        ),
        message("cuda.blocking", "cuda_launch_blocking=1"),
        # PyTorch leaves this advice out if it has been taken.
        message("cuda.not-blocking", "consider passing cuda_launch_blocking", once=True),
    )

    def found(self, kind: str, match: re.Match[str], line: Line) -> None:
        origin, text, fields = line.origin, match[0], match.groupdict()
        head = line.raw[max(0, match.start() - _LOOK_BACK) : match.start()]
        if kind == "cuda.blocking" and not _SETS.search(line.text):
            return
        if kind == "cuda.assertion" and (places := _PLACE.findall(head)):
            # Each of its threads prints the line, with a signature that may be very long.
            text, fields["place"] = f"{places[-1]}: ... {match['claim']}", places[-1]
        elif kind == "cuda.error" and (ranks := _WHO.findall(head)):
            origin = replace(origin, rank=int("".join(ranks[-1])))
        self.evidence.add_event(kind, origin, line.number, text, **fields)
