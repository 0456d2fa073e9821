"""Decides which pieces, on which nodes, make one job. Two jobs must never be taken for one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from rankle.analysis.job.links import is_loopback
from rankle.model.errors import RankleError
from rankle.model.pieces import Piece
from rankle.model.wording import listed, name_ranks

Located = tuple[str, Piece]
"""A piece, with the node that told of it."""
_MOST_LISTED = 6


def jobs_among(pieces: Iterable[Located]) -> list[list[Located]]:
    by_key: dict[str, list[Located]] = defaultdict(list)
    for node, piece in _each_once(pieces):
        by_key[piece.key].append((node, piece))
    jobs = _joined_by_sockets(list(by_key.values()))
    # A node whose ranks have all yet to join, or have all gone, does not know where the job meets.
    meeting = [job for job in jobs if any(piece.rendezvous and piece.ranks for _, piece in job)]
    meeting = meeting or [job for job in jobs if _ranks(job)]
    for job in [job for job in jobs if job not in meeting]:
        fitting = [other for other in meeting if _may_complete(job, other)]
        if len(fitting) == 1:
            fitting[0] += job
            jobs.remove(job)
    return jobs


def the_job_among(pieces: Sequence[Located]) -> tuple[list[Located], list[list[Located]]]:
    """The job that was meant, and those that were passed over. Raises `RankleError`."""
    jobs = jobs_among(pieces)
    running = [job for job in jobs if _ranks(job)] or jobs
    nodes = {node for job in running for node, _ in job}
    everywhere = [job for job in running if {node for node, _ in job} == nodes]
    if len(everywhere) == 1 and len(set(_ranks(everywhere[0]))) == len(_ranks(everywhere[0])):
        return everywhere[0], [job for job in running if job is not everywhere[0]]
    lines = [f"  {described(job)}" for job in running[:_MOST_LISTED]]
    advice = "choose one with --match: part of its command, its address, or a variable's NAME=VALUE"
    raise RankleError("\n".join([f"these nodes run more than one job; {advice}", *lines]))


def described(job: Sequence[Located]) -> str:
    piece = max((piece for _, piece in job), key=lambda each: len(each.ranks))
    nodes = listed(list(dict.fromkeys(node for node, _ in job)), 3)
    ranks = name_ranks(_ranks(job)) if _ranks(job) else "no rank"
    meeting = f", meeting at {piece.rendezvous}" if piece.rendezvous else ""
    return f"`{piece.command}`: {ranks} on {nodes}{meeting}"


def _ranks(job: Sequence[Located]) -> list[int]:
    return [rank for _, piece in job for rank in piece.ranks]


def _each_once(pieces: Iterable[Located]) -> list[Located]:
    """Two names may lead to one machine."""
    first: dict[tuple[str, int], Located] = {}
    for node, piece in sorted(pieces, key=lambda each: not each[1].is_near):
        first.setdefault((piece.network or node, piece.root), (node, piece))
    return list(first.values())


def _joined_by_sockets(jobs: list[list[Located]]) -> list[list[Located]]:
    """Nodes may know the meeting place by different names, such as `localhost` on the first."""
    owners: dict[tuple[str, str, str], int] = {}
    merged_into = list(range(len(jobs)))

    def final(number: int) -> int:
        while merged_into[number] != number:
            number = merged_into[number]
        return number

    for number, job in enumerate(list(map(tuple, jobs)) if len(jobs) > 1 else ()):
        for _, piece in job:
            for local, remote in piece.connections:
                network = piece.network * is_loopback(local)
                owners[network, local, remote] = number
                mine, other = final(number), final(owners.get((network, remote, local), number))
                if mine != other and _fit(jobs[mine], jobs[other]):
                    jobs[other] += jobs[mine]
                    merged_into[mine] = other
    return [job for number, job in enumerate(jobs) if merged_into[number] == number]


def _fit(one: Sequence[Located], other: Sequence[Located]) -> bool:
    """One store can serve the launchers of several jobs, so a launcher alone says nothing."""
    return bool(_ranks(one) and _ranks(other)) and set(_ranks(one)).isdisjoint(_ranks(other))


def _may_complete(job: Sequence[Located], other: Sequence[Located]) -> bool:
    mine, theirs = job[0][1], other[0][1]
    is_whole = len(_ranks(other)) >= (theirs.size or 0)
    if mine.ranks:
        alike = (mine.program, mine.mark, mine.size) == (theirs.program, theirs.mark, theirs.size)
        return alike and _fit(job, other)
    is_elsewhere = {node for node, _ in job}.isdisjoint(node for node, _ in other)
    return not is_whole and (is_elsewhere or mine.program == theirs.program)
