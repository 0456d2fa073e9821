"""What a hunt has learnt and found, and its files. Every later release opens these."""

import re
from pathlib import Path
from typing import TypeVar

import msgspec

from rankle.hunt.plans import Plan
from rankle.hunt.search import Search
from rankle.model.errors import RankleError
from rankle.model.report import Finding, Verdict
from rankle.model.searches import WindowSite
from rankle.model.snapshot import Gap
from rankle.reruns.rates import Tally
from rankle.storage.files import encode_json, write_file

STATE_FORMAT = 1
STATE_FILE = "hunt.json"
Kept = TypeVar("Kept")


class Group(msgspec.Struct):
    """Failures of one signature."""

    signature: str
    verdict: Verdict
    finding: Finding
    gaps: tuple[Gap, ...]
    folder: str
    """Inside the hunt's. It holds the first failure's report, snapshot and output."""
    count: int = 0
    plan: Plan | None = None
    """The best for a replay. None while the failure has come only undisturbed."""
    replays: Tally = msgspec.field(default_factory=Tally)
    window: tuple[WindowSite, ...] = ()

    def takes(self, signature: str | None) -> bool:
        """Where a signature is now the code alone, a saved one may also hold the headline."""
        code, headline = self.finding.code, re.sub(r"0x[0-9a-f]+|\d+", "N", self.finding.headline)
        holds_headline = self.signature == f"{code} {headline}"
        return signature == (code if holds_headline else self.signature)


class State(msgspec.Struct):
    format: int
    command: str
    """With its secrets masked."""
    seed: int
    search: Search = msgspec.field(default_factory=Search)
    disturbed: Tally = msgspec.field(default_factory=Tally)
    baseline: Tally = msgspec.field(default_factory=Tally)
    groups: list[Group] = []
    paused_runs: int = 0
    """Disturbed runs in which some thread did pause."""
    passing_seconds: float = 0.0
    seconds: float = 0.0
    first_failure_at: float | None = None

    def commonest(self) -> list[Group]:
        return sorted(self.groups, key=lambda group: -group.count)

    def save(self, folder: Path) -> None:
        write_file(folder / STATE_FILE, encode_json(self))


class Replay(msgspec.Struct):
    format: int
    plan: Plan


class _Header(msgspec.Struct):
    format: int


def load_state(folder: Path) -> State:
    return _load(folder / STATE_FILE, State, "a hunt's state")


def replay_file(folder: Path, plan: Plan) -> Path:
    return folder / f"seed-{plan.seed}.json"


def save_replay(plan: Plan, folder: Path) -> None:
    write_file(replay_file(folder, plan), encode_json(Replay(STATE_FORMAT, plan)))


def load_replay(path: Path) -> Plan:
    plan = _load(path, Replay, "a seed that a hunt has saved").plan
    if not plan.is_sound:
        raise RankleError(f"{path} is not a seed that a hunt has saved: a value is out of range")
    return plan


def _load(path: Path, kind: type[Kept], what: str) -> Kept:
    try:
        data = path.read_bytes()
        if (version := msgspec.json.decode(data, type=_Header).format) > STATE_FORMAT:
            raise RankleError(f"{path} has format {version}; update Rankle to read it")
        return msgspec.json.decode(data, type=kind)
    except OSError as error:
        raise RankleError(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RankleError(f"{path} is not {what}: {error}") from None
