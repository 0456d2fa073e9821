"""A job that Slurm has cancelled."""

from collections.abc import Iterator
from dataclasses import replace

from rankle.analysis.findings.fault import Fault
from rankle.analysis.job.index import Job
from rankle.analysis.operations.matcher import Matches
from rankle.analysis.rules.failures import TOLD_TO_STOP, failures


def faults(job: Job, matches: Matches) -> Iterator[Fault]:
    events = [event for event in job.snapshot.events if event.kind == "slurm.cancelled"]
    for fault in failures(job) if events else ():
        if fault.code is TOLD_TO_STOP:
            fault = fault.worded(
                headline=f"Slurm cancelled the job: {events[-1].fields.get('why', '').lower()}",
                help="if it was hung at the time, run it under `rankle run` for a last snapshot",
            )
            yield replace(fault, explains=lambda other: other.code is TOLD_TO_STOP)
