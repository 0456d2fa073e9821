"""Findings for the data races that ThreadSanitizer reported."""

from rankle.analysis.job import Job
from rankle.analysis.reading import Reading


def read_races(job: Job) -> Reading:
    return Reading()
