"""Versions and settings that differ between ranks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from rankle.analysis.job.index import Job
from rankle.knowledge import catalog
from rankle.model.pictures import Setting
from rankle.model.wording import listed, name_ranks

_AGREED_VERSIONS = {package.name for package in catalog.PACKAGES if package.must_agree}


def disagreements(job: Job) -> Iterator[str]:
    for setting in differing(job, only_agreed=True):
        sides = [f"{value} on {ranks}" for value, ranks in setting.values]
        yield f"{setting.name} must agree across ranks, and is {listed(sides)}"


def differing(job: Job, *, only_agreed: bool = False) -> Iterator[Setting]:
    read = {rank: p for rank, p in job.ranks.items() if p.versions or p.settings}
    for name in sorted({name for process in read.values() for name in process.versions}):
        if (must_agree := name in _AGREED_VERSIONS) or not only_agreed:
            versions = {rank: p.versions[name] for rank, p in read.items() if name in p.versions}
            yield from _if_unequal(f"the version of {name}", must_agree, versions)
    anywhere = {name for process in read.values() for name in process.settings}
    names = catalog.AGREED_SETTINGS if only_agreed else catalog.SETTINGS
    for name in (name for name in names if name in anywhere and not name.endswith("RANK")):
        # A log shows a setting only if the library happened to print it.
        known = {rank: p for rank, p in read.items() if p.was_watched or name in p.settings}
        values = {rank: process.settings.get(name, "unset") for rank, process in known.items()}
        yield from _if_unequal(name, name in catalog.AGREED_SETTINGS, values)


def _if_unequal(name: str, must_agree: bool, values: Mapping[int, str]) -> Iterator[Setting]:
    camps: dict[str, list[int]] = defaultdict(list)
    for rank, value in values.items():
        camps[value].append(rank)
    if len(camps) > 1:
        sides = tuple((value, name_ranks(ranks)) for value, ranks in camps.items())
        yield Setting(name, must_agree, sides)
