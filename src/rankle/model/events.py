"""A message in a log that means something."""

from msgspec import field

from rankle.model.record import Record


class Event(Record, frozen=True):
    kind: str
    """The library and the message, such as `nccl.truncated`."""
    text: str
    """The message itself, masked and cut short."""
    source: str = ""
    line: int = 0
    """Where it first stood in its source, which orders the events of one source."""
    rank: int | None = None
    """The global rank that wrote it, if that is known."""
    writer: str = ""
    """The same for all events from one process, as far as the text tells processes apart."""
    fields: dict[str, str] = field(default_factory=dict)
    count: int = 1
    """How often that writer said the same."""
    host: str = ""
    """The writer's, if that is known."""
    when: str = ""
    """The time on its line; see `times`."""
    job: str = ""
    """Which of a snapshot's jobs it is of. Empty for what a node says, which may concern any."""
