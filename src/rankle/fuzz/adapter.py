"""What a backend has to say about itself. It says it in templates of Python source.

That source is what the ranks run, and what a reproducer is made of, so the two cannot differ.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import ClassVar

from rankle.fuzz.programs import Kind
from rankle.knowledge import plugins
from rankle.model.errors import RankleError


class Result(Enum):
    IN_PLACE = "in place"
    BUFFER = "buffer"
    """It is written to `{y}`."""
    RETURNED = "returned"


@dataclass(frozen=True)
class Call:
    """One function of the backend.

    Templates may use `{x}` (the input), `{y}`, `{group}`, `{reduction}`, `{root}` and `{peer}`
    (global ranks), `{root_index}` and `{peer_index}` (within the group), `{send_counts}`,
    `{receive_counts}`, and `{tag}`, which no other operation in flight has.
    """

    kind: Kind
    blocking: str
    started: str | None = None
    """The asynchronous form. Its value is a handle for `Backend.wait`."""
    result: Result = Result.BUFFER
    unwrap: str = "{}"
    """From what it returns to one tensor."""
    receiver: "Call | None" = None
    """The other end of a send."""
    afterwards: str | None = None
    """What every member runs once it is done."""
    grouped: bool = False
    """`{x}` is a list of tensors."""
    uneven: bool = False
    """Whether members may pass different sizes. As with `strided`, no error would say if not."""
    strided: bool = False


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)


class Backend(ABC):
    """A framework's `FUZZ_BACKEND`, which `--backend FRAMEWORK[:VARIANT]` chooses."""

    name: str
    short_names: ClassVar[Sequence[str]] = ()
    """Variants that may be asked for without the framework's name."""
    module: ClassVar[str]
    """What the interpreter must have."""
    install: ClassVar[str]
    """What follows `pip install`."""
    inspection: ClassVar[str]
    """Sets `facts`, a dict with a `version`, without joining a job."""
    calls: Mapping[str, Call]
    dtypes: ClassVar[Mapping[str, str]]
    """Source for names in `programs.ITEM_BYTES`, as `reductions` has for the oracle's names."""
    reductions: ClassVar[Mapping[str, str]]
    thresholds: ClassVar[Sequence[int]]
    """Sizes in bytes at which it changes its algorithm or its protocol."""
    may_drop: ClassVar[bool] = True
    """Whether the inputs of an operation in flight may be deleted."""
    has_second_world: ClassVar[bool] = True
    """Whether another group may hold all ranks."""
    refusals: ClassVar[Sequence[str]] = (
        r"^(AttributeError|NotImplementedError)",
        r"(not|n't) (yet |currently )?(be )?(support|implement)|unsupported",
    )
    """Patterns on errors, in either case, by which it only says that it cannot do something."""

    tensor: ClassVar[str]
    """From `{values}` and `{dtype}`. What it makes has `tolist()`."""
    helpers: ClassVar[Mapping[str, str]]
    """The source of `repeated(dtype, *runs)`, `strided(tensor)` and `check(result, expected)`."""
    wait: ClassVar[str]
    teardown: ClassVar[str] = ""

    @abstractmethod
    def __init__(self, variant: str = "") -> None:
        """Raises `RankleError` if it has no such variant."""

    def configure(self, python: str, ranks: int, facts: Mapping[str, str]) -> None:
        """Raises `RankleError` if it cannot be run so."""
        self.python, self.ranks, self.facts = python, ranks, facts

    @abstractmethod
    def setup(self, groups: Mapping[str, Sequence[int]]) -> str:
        """Joins the job, sets `rank` and `size`, and makes a variable for each group."""

    @abstractmethod
    def group(self, variable: str | None) -> str:
        """What `{group}` stands for."""

    @abstractmethod
    def launch(self, script: str) -> Launch:
        """On this host, and over loopback."""


def backend_named(name: str) -> Backend:
    """Raises `RankleError`."""
    backends: dict[str, type[Backend]] = dict(plugins.hooks("fuzz", "FUZZ_BACKEND"))
    whole = (f"{family}:{name}" for family, kind in backends.items() if name in kind.short_names)
    family, _, variant = (name if name in backends else next(whole, name)).partition(":")
    if family in backends and (variant.isidentifier() or not variant):
        return backends[family](variant)
    if gap := plugins.broken.get(family):
        raise RankleError(f"--backend {family}: {gap.why}; {gap.help}")
    raise RankleError(f"--backend takes one of {', '.join(sorted(backends))}, not `{name}`")
