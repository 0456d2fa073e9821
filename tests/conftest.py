import contextlib
import itertools
import os

import hypothesis
import jobs
import pytest

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def native_library(tmp_path_factory):
    library = jobs.build_native_library(tmp_path_factory.mktemp("native"))
    os.environ["SCENARIO_LIBRARY"] = str(library)
    return library


@pytest.fixture
def start(tmp_path):
    """Starts a job, which ends with the test."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def start_job(command, **options):
            folder = tmp_path / f"job{next(numbers)}"
            folder.mkdir()
            return stack.enter_context(jobs.Job(command, folder, **options))

        yield start_job
