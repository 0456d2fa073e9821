"""Versions and settings that differ between ranks."""

from collections.abc import Iterator, Mapping

from rankle.analysis.grouping import grouped
from rankle.analysis.job.index import Job
from rankle.knowledge import catalog
from rankle.model.pictures import Setting
from rankle.model.wording import listed, name_ranks


def disagreements(job: Job) -> dict[str, str]:
    """By the setting's name."""
    found = {}
    for setting in differing(job, only_agreed=True):
        sides = [f"{value} on {ranks}" for value, ranks in setting.values]
        found[setting.name] = f"{setting.name} must agree across ranks, and is {listed(sides)}"
    return found


def differing(job: Job, *, only_agreed: bool = False) -> Iterator[Setting]:
    read = {rank: p for rank, p in job.ranks.items() if p.versions or p.settings}
    agreed = {package.name for package in catalog.known().packages if package.must_agree}
    for name in sorted({name for process in read.values() for name in process.versions}):
        if (must_agree := name in agreed) or not only_agreed:
            versions = {rank: p.versions[name] for rank, p in read.items() if name in p.versions}
            yield from _if_unequal(f"the version of {name}", must_agree, versions)
    anywhere = {name for process in read.values() for name in process.settings}
    names = catalog.known().agreed_settings if only_agreed else catalog.settings()
    for name in (name for name in names if name in anywhere and not name.endswith("RANK")):
        # A log shows a setting only if the library happened to print it.
        known = {rank: p for rank, p in read.items() if p.was_watched or name in p.settings}
        values = {rank: process.settings.get(name, "unset") for rank, process in known.items()}
        yield from _if_unequal(name, name in catalog.known().agreed_settings, values)


def _if_unequal(name: str, must_agree: bool, values: Mapping[int, str]) -> Iterator[Setting]:
    sides = grouped((value, rank) for rank, value in values.items())
    if len(sides) > 1:
        named = tuple((value, name_ranks(ranks)) for value, ranks in sides.items())
        yield Setting(name, must_agree, named)
