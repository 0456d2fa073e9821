"""Versions and settings that must be the same on every rank."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from rankle.analysis.job import Job
from rankle.knowledge import catalog
from rankle.model.wording import listed, name_ranks

_AGREED_VERSIONS = ("torch", "nccl", "horovod")


def disagreements(job: Job) -> Iterator[str]:
    read = {rank: p for rank, p in job.ranks.items() if p.versions or p.settings}
    for name in _AGREED_VERSIONS:
        versions = {rank: p.versions[name] for rank, p in read.items() if name in p.versions}
        yield from _differing(f"the version of {name}", versions)
    for name in catalog.AGREED_SETTINGS:
        values = {rank: process.settings.get(name, "unset") for rank, process in read.items()}
        if job.snapshot.from_files:
            # A log shows a setting only if the library happened to print it.
            values = {rank: value for rank, value in values.items() if value != "unset"}
        yield from _differing(name, values)


def _differing(what: str, values: Mapping[int, str]) -> Iterator[str]:
    camps: dict[str, list[int]] = defaultdict(list)
    for rank, value in values.items():
        camps[value].append(rank)
    if len(camps) > 1:
        sides = [f"{value} on {name_ranks(ranks)}" for value, ranks in camps.items()]
        yield f"{what} must agree across ranks, and is {listed(sides)}"
