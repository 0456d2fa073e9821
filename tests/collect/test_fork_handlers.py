"""Live processes that block in a fork handler: native or Python, in the parent or in the child."""

import subprocess

import jobs
import pytest
from faults import text_of


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    library = tmp_path_factory.mktemp("handlers") / "libhandlers.so"
    source = jobs.program("fork_handlers.c")
    subprocess.run(["cc", "-g", "-shared", "-fPIC", "-pthread", "-o", library, source], check=True)
    return library


@pytest.mark.parametrize(
    ("kind", "verdict", "phrases"),
    [
        ("native-before", "deadlock", ("`pause_pool`", "pthread_atfork", "never take the GIL")),
        ("native-child", "deadlock", ("`reset_pool`", "child process", "make a new lock")),
        ("python-before", "deadlock", ("`flush_registry`", "os.register_at_fork", "`keeper`")),
        ("python-after_in_parent", "deadlock", ("`flush_registry`", "`keeper`")),
        ("python-after_in_child", "deadlock", ("`flush_registry`", "make a new lock")),
        ("python-slow", "stall", ("`flush_registry`", "which is asleep")),
    ],
)
def test_blocked_handler(start, library, kind, verdict, phrases):
    job = start(jobs.python("fork_handlers", kind, library))
    job.wait_ready()
    _, report = job.settle("fork-handler", patient=False)
    finding = report.findings[0]
    assert (report.verdict, finding.permanent) == (verdict, verdict == "deadlock")
    assert any((place.source or "").endswith("# here") for place in finding.places[:2])
    for phrase in (*phrases, "during an import: fork_handlers.py:", "-> fork_at_import.py:5"):
        assert phrase in text_of(finding)


@pytest.mark.parametrize("kind", ["native-before", "python-after_in_child"])
def test_handler_that_returns(start, library, kind):
    job = start(jobs.watched(jobs.python("fork_handlers", kind, library, "healthy")))
    status, report = job.finish()
    assert (status, report.verdict) == (0, "healthy")
