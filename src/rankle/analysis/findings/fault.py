"""What a rule that reads messages, and not the graph, can say."""

from dataclasses import dataclass, field
from enum import IntEnum

from rankle.model.report import Finding, Verdict
from rankle.model.snapshot import Gap


class Standing(IntEnum):
    """Where a finding goes among those from crashes, exceptions, stacks and recorder dumps."""

    CAUSE = 0
    """Before them: the message states the fault, and the ranks' errors follow from it."""
    SYMPTOM = 1
    """After any of them that is a real cause, and before those that show only victims."""
    LEAD = 2
    """Last."""


@dataclass(frozen=True)
class Judged:
    verdict: Verdict
    finding: Finding
    standing: Standing = Standing.SYMPTOM
    is_stuck: bool = False
    """Nothing is expected to end the waits behind it."""


@dataclass
class Reading:
    judged: list[Judged] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Red herrings with the reason to dismiss them, and known bugs that match by version."""
    gaps: list[Gap] = field(default_factory=list)
