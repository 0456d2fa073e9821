"""What the probe keeps of a process, under the name `nccl`."""

from rankle.model.record import Record


class Communicator(Record, frozen=True):
    hash: int
    """The same on all its members."""
    rank: int
    size: int
    launched: tuple[int, ...]
    """How many of Broadcast, Reduce, AllGather, ReduceScatter and AllReduce; finished or not.

    Empty before NCCL 2.26, which does not count them by kind.
    """
    advanced: bool
    """The counts changed during the capture."""
    error: int = 0
    """`asyncResult`, an ncclResult_t. 7 is no error: a call that does not block is under way."""


class Details(Record, frozen=True):
    """Absent where none could be read, which does not show that there are none."""

    communicators: tuple[Communicator, ...]
