"""Whoever wrote something, and what has been read of it."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from msgspec.structs import replace

from rankle.model.endings import Ending
from rankle.model.snapshot import Group, History, Role
from rankle.model.threads import Gil, Thread


@dataclass(frozen=True)
class Origin:
    """All that is known of who wrote something."""

    source: str
    rank: int | None = None
    """Global. From a prefix, a label or a file's name."""
    local_rank: int | None = None
    task: int | None = None
    """A scheduler's label: a rank, unless each task is a launcher."""
    tag: str = ""
    """Any other prefix that tells processes apart, such as an actor's."""
    host: str = ""
    pid: int | None = None
    stream: str = ""
    """A collector's name for an output that many processes may share, such as a pod's."""

    @property
    def node(self) -> Hashable:
        """Equal for the ranks of one node, as far as the text tells nodes apart."""
        return self.source, self.task, self.tag, self.stream


@dataclass(eq=False)
class Speaker:
    """One writer in one source. Readers fill it in; speakers of one rank are merged at the end."""

    origin: Origin
    rank: int | None
    pid: int | None
    role: Role = Role.RANK
    command: str = ""
    threads: dict[int, Thread] = field(default_factory=dict)
    """The main thread comes first."""
    ending: Ending | None = None
    exit_status: int | None = None
    history: History | None = None
    groups: tuple[Group, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    host: str = ""
    """As a launcher reports it."""
    is_hearsay: bool = False
    """A launcher has only picked it as the first to fail, which it often gets wrong."""

    @property
    def is_empty(self) -> bool:
        return not (self.threads or self.ending or self.history or self.versions or self.settings)


def add_thread(speaker: Speaker, thread: Thread) -> None:
    """A second dump of a thread adds what the first lacked, as gdb's does to py-spy's."""
    if known := speaker.threads.get(thread.tid):
        thread = replace(
            thread,
            name=known.name if known.python or not thread.name else thread.name,
            python=thread.python or known.python,
            native=thread.native or known.native,
            gil=known.gil if thread.gil is Gil.UNKNOWN else thread.gil,
        )
    speaker.threads[thread.tid] = thread


def add_ending(speaker: Speaker, ending: Ending) -> None:
    """A process's end is told in pieces: a message, a stack, then its launcher's summary."""
    if (known := speaker.ending) is None:
        speaker.ending = ending
        return
    crash = known.crash or ending.crash
    if known.crash and (later := ending.crash):
        crash = replace(
            known.crash,
            exception_type=known.crash.exception_type or later.exception_type,
            message=known.crash.message or later.message,
            native=known.crash.native or later.native,
            python=known.crash.python or later.python,
            address=later.address if known.crash.address is None else known.crash.address,
        )
    speaker.ending = replace(
        known,
        at=min((at for at in (known.at, ending.at) if at is not None), default=None),
        crash=crash,
        raised=known.raised or ending.raised,
        line=min(known.line or ending.line, ending.line or known.line),
        when=known.when if 0 < known.line <= ending.line or not ending.line else ending.when,
        is_final=known.is_final or ending.is_final,
        out_of_memory=known.out_of_memory or ending.out_of_memory,
    )
