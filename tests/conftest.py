import contextlib
import itertools
import os
import shutil
from pathlib import Path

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
def mpich(tmp_path_factory):
    """The variables with which mpi4py runs on the system's MPICH."""
    library = next(Path("/usr/lib").glob("*/libmpich.so.12"), None)
    if not (library and shutil.which("mpiexec.hydra")):
        pytest.skip("needs MPICH")
    folder = tmp_path_factory.mktemp("mpich")
    # mpi4py's wheel knows the library by another name than Debian does.
    (folder / "libmpi.so.12").symlink_to(library)
    (folder / "mpiexec").write_text('#!/bin/sh\nexec mpiexec.hydra "$@"\n')
    (folder / "mpiexec").chmod(0o755)
    path = f"{folder}:{os.environ['PATH']}"
    return {"LD_LIBRARY_PATH": str(folder), "PATH": path, "UCX_TLS": "self,sm"}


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
