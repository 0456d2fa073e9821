"""Findings from recorder dumps, where there are no threads to follow."""

from rankle.analysis.job import Job
from rankle.analysis.reading import Reading


def read_dumps(job: Job) -> Reading:
    return Reading()
