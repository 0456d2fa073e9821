"""What a node says of the jobs on it, before any of them is looked at."""

from rankle.model.record import Record


class Piece(Record, frozen=True):
    """One tree of processes that is part of some job."""

    root: int
    program: str
    command: str = ""
    ranks: tuple[int, ...] = ()
    size: int | None = None
    rendezvous: str = ""
    meets_here: bool = False
    """Its rendezvous address means something else on any other host."""
    mark: str = ""
    """What its launcher or its scheduler calls the job."""
    network: str = ""
    """Names its kernel and its network namespace."""
    connections: tuple[tuple[str, str], ...] = ()
    """The two ends of some of its TCP connections, its own first."""
    is_near: bool = True
    """False for one in a container, or one that only shares a kernel with the node."""

    @property
    def key(self) -> str:
        """Pieces with one key belong to one job."""
        meeting = self.rendezvous or f"{self.program} of {self.size}"
        return "|".join([meeting, self.mark, self.network * self.meets_here])
