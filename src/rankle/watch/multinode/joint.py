"""Joins the watchers of a job that spans nodes, so that it gets one report and not one for each."""

import contextlib
import hashlib
import os
import socket
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from rankle.analysis.job.links import address_of, is_loopback
from rankle.cluster.condensing import condensed
from rankle.cluster.grouping import jobs_among
from rankle.cluster.merging import merged
from rankle.cluster.parts import PROTOCOL, from_bytes, to_bytes
from rankle.collect.discovery.job import outline
from rankle.collect.discovery.survey import piece_of
from rankle.collect.process.rank_hints import hint_from_environment
from rankle.collect.tracking import Tracker
from rankle.knowledge import catalog
from rankle.model.errors import RankleError
from rankle.model.pieces import Piece
from rankle.model.record import Record
from rankle.model.report import Report
from rankle.model.snapshot import Gap, Snapshot
from rankle.storage.packing import Unpacker
from rankle.storage.snapshots import Packed, packed, unpacked
from rankle.watch.multinode.meeting import Meeting, polls

_ARRIVAL_SECONDS = 6.0
_GATHERING_SECONDS = 20.0
_NOTICE_SECONDS = 120.0
_FAREWELL_SECONDS = 3.0
_SHELLS = ("sh", "bash", "dash", "zsh")


class _Call(Record, frozen=True):
    protocol: int
    leader: str
    piece: Piece
    nonce: str
    """So that no two calls are equal."""


class _Share(Record, frozen=True):
    protocol: int
    node: str
    piece: Piece
    snapshot: Packed


class Notice(Record, frozen=True):
    """What the leader has reported."""

    protocol: int
    members: tuple[str, ...]
    snapshot: Packed
    report: Report
    kept: str
    should_end: bool


class Joint:
    def __init__(self, tracker: Tracker, folder: str) -> None:
        self._tracker, self._folder = tracker, Path(folder).absolute()
        self._id = os.urandom(8).hex()
        self._hints: object = None
        self._piece: Piece | None = None
        """Set only if the job has ranks that are not this watcher's."""
        self._led: Meeting | None = None
        self._members: list[str] = []
        self._seen: set[bytes] = set()
        self._was_answered = True

    @property
    def spans_nodes(self) -> bool:
        return self._piece is not None

    @property
    def expects_others(self) -> bool:
        return self.spans_nodes and self._was_answered

    @property
    def is_leading(self) -> bool:
        return self._led is not None

    def refresh(self) -> None:
        """Learns which job this is, and keeps that once its ranks have gone."""
        alive = [each.member for each in self._tracker.alive.values() if not each.is_copy]
        hints = [(member.pid, member.hint) for member in alive]
        if hints == self._hints or not any(member.hint.size for member in alive):
            return
        self._hints = hints
        size = self._tracker.place()
        # A script that a scheduler starts has a task's number, and is no rank.
        members = [member for member in alive if member.stat.name not in _SHELLS]
        if not members or not (piece := piece_of(members)).ranks:
            return
        if self._piece and (self._piece.key, self._piece.size) == (piece.key, piece.size):
            ranks = tuple(sorted({*piece.ranks, *self._piece.ranks}))
            connections = piece.connections or self._piece.connections
            piece = replace(piece, ranks=ranks, connections=connections)
        here = outline({member.pid: member for member in alive}, size)
        is_a_task = (hint_from_environment(os.environ).size or 1) > 1
        lacks_ranks = len(piece.ranks) < (piece.size or 0)
        self._piece = piece if lacks_ranks and (is_a_task or not here.single_host) else None

    def gather(self, own: Snapshot) -> Snapshot | None:
        """Calls a meeting, and merges the shares. None if another watcher has called one first."""
        self.conclude()
        if (piece := self._piece) is None:
            return own
        try:
            self._led = self._convene(piece)
        except OSError as error:
            self._was_answered = False
            return self._unanswered(own, f"{self._folder} cannot be written: {error.strerror}")
        if self._led is None:
            return None
        shares = self._shares(self._led, piece)
        self._members, self._was_answered = list(shares), bool(shares)
        if not shares:
            return self._unanswered(own)
        whole = _merged([self._share(own, piece), *shares.values()])
        return replace(whole, job_status=own.job_status, interrupted=own.interrupted)

    def announce(self, snapshot: Snapshot, report: Report, kept: str, *, should_end: bool) -> None:
        """Tells the others what has been reported, if this watcher leads a meeting."""
        if (meeting := self._led) and (members := tuple(self._members)):
            notice = Notice(PROTOCOL, members, packed(snapshot), report, kept, should_end)
            shares = {f"{member}.share" for member in members}
            if meeting.write("notice", to_bytes(notice)):
                any(shares.isdisjoint(meeting.names()) for _ in polls(_FAREWELL_SECONDS))
        self.conclude()

    def conclude(self) -> None:
        meeting, self._led = self._led, None
        if meeting:
            meeting.close()

    def attend(self, capture: Callable[[], Snapshot]) -> Notice | None:
        """Takes part in a meeting that another watcher of this job has called, if there is one."""
        for meeting in Meeting.under_way(self._folder) if self._piece else ():
            call = meeting.read("call")
            if call and self._piece and call not in self._seen and self._is_ours(call, self._piece):
                self._seen, self._was_answered = {call}, True
                meeting.write(f"{self._id}.coming", b".")
                share = to_bytes(self._share(capture(), self._piece))
                if not meeting.write(f"{self._id}.share", share):
                    meeting.remove(f"{self._id}.coming")  # So that the leader does not wait.
                    return None
                data = meeting.await_file("notice", call, _NOTICE_SECONDS)
                meeting.remove(f"{self._id}.share")
                with contextlib.suppress(RankleError):
                    notice = from_bytes(data or b"", Notice)
                    return notice if self._id in notice.members else None
        return None

    def _convene(self, piece: Piece) -> Meeting | None:
        """Another job's meeting may have the same name. It is waited for, unless abandoned."""
        call = to_bytes(_Call(PROTOCOL, self._id, piece, os.urandom(8).hex()))
        name = _meeting_name(piece)
        if meeting := Meeting.convene(self._folder, name, call):
            return meeting
        other = Meeting.named(self._folder, name)
        if (theirs := other.read("call")) and not self._is_ours(theirs, piece):
            other.await_file("notice", theirs, _GATHERING_SECONDS / 2)
        return Meeting.convene(self._folder, name, call)

    def _is_ours(self, data: bytes, piece: Piece) -> bool:
        try:
            call = from_bytes(data, _Call)
        except RankleError:
            return False
        # Pids of two watchers may be equal, and say nothing here.
        pieces = [("leader", replace(call.piece, root=0)), ("this", replace(piece, root=1))]
        apart = set(call.piece.ranks).isdisjoint(piece.ranks)
        return call.leader != self._id and apart and len(jobs_among(pieces)) == 1

    def _share(self, own: Snapshot, piece: Piece) -> _Share:
        node = catalog.node_name(os.environ) or socket.gethostname()
        processes = tuple(p for p in own.processes if p.rank is None or p.rank in piece.ranks)
        launched = tuple(sorted({*own.launched, *piece.ranks}))
        own = replace(own, processes=processes, launched=launched, world_size=piece.size)
        return _Share(PROTOCOL, node, piece, packed(condensed(own)))

    def _shares(self, meeting: Meeting, piece: Piece) -> dict[str, _Share]:
        shares: dict[str, _Share] = {}
        ranks, read = set(piece.ranks), set[str]()
        for elapsed in polls(_GATHERING_SECONDS):
            names = [name.partition(".") for name in meeting.names()]
            for member in {member for member, _, kind in names if kind == "share"} - read:
                read.add(member)
                with contextlib.suppress(RankleError):
                    share = from_bytes(meeting.read(f"{member}.share") or b"", _Share)
                    if ranks.isdisjoint(share.piece.ranks):
                        shares[member] = share
                        ranks.update(share.piece.ranks)
            coming = {member for member, _, kind in names if kind == "coming"} - read
            if len(ranks) >= (piece.size or 0) or (elapsed > _ARRIVAL_SECONDS and not coming):
                break
        return shares

    def _unanswered(self, own: Snapshot, why: str = "") -> Snapshot:
        why = why or f"no `rankle run` of theirs answered through {self._folder}"
        advice = "run one on every node, with --folder on a file system that they share"
        return replace(own, gaps=(*own.gaps, Gap("the job's other nodes", why, advice)))


def _meeting_name(piece: Piece) -> str:
    """Equal on all nodes, even if they know the rendezvous host by different names."""
    words = piece.rendezvous.rpartition(":")[2] or piece.program, catalog.allocation(os.environ)
    return hashlib.sha256(repr(words).encode()).hexdigest()[:16]


def _merged(shares: list[_Share]) -> Snapshot:
    """A node may have a watcher for each rank, and two nodes may have one name."""
    networks = Counter(node for node, _ in {(share.node, share.piece.network) for share in shares})
    parts: dict[str, Snapshot] = {}
    unpacker = Unpacker()
    for share in shares:
        name = share.node if networks[share.node] == 1 else f"{share.node}:{_address(share.piece)}"
        part = unpacked(share.snapshot, unpacker)
        if known := parts.get(name):
            pids = {process.pid for process in known.processes}
            part = replace(
                known,
                processes=(*known.processes, *(p for p in part.processes if p.pid not in pids)),
                launched=(*known.launched, *part.launched),
                gaps=(*known.gaps, *part.gaps),
            )
        parts[name] = part
    return merged(parts, {})


def _address(piece: Piece) -> str:
    ends = (local for local, _ in piece.connections if not is_loopback(local))
    return next(map(address_of, ends), f"rank-{piece.ranks[0]}")
