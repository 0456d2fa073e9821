import contextlib
import itertools
import os
import pkgutil
import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import hypothesis
import jobs
import pytest

from rankle import frameworks
from rankle.knowledge import plugins

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")

REAL_FIXTURES = {"start", "native_library", "mpich", "hosts", "browser"}
STARTS_A_PROCESS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system"}
OWN_FRAMEWORKS = {module.name for module in pkgutil.iter_modules(frameworks.__path__)}

# The guards last for the whole run. As fixtures, they would miss what those of wider scope do.
running = SimpleNamespace(is_pure=False, framework_errors=[])


def refuse_process(event, _):
    if running.is_pure and event in STARTS_A_PROCESS:
        pytest.fail("this test starts a process: mark it with `@pytest.mark.real`")


def noting_gap_for(name, error, gap_for=plugins.gap_for):
    """Rankle turns a framework's exception into a gap, behind which a test might still pass."""
    if name in OWN_FRAMEWORKS:
        running.framework_errors.append(error)
    return gap_for(name, error)


def pytest_configure():
    assert not plugins.broken, plugins.broken
    plugins.gap_for = noting_gap_for
    sys.addaudithook(refuse_process)
    # A shell's background command ignores SIGINT, and the jobs would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if REAL_FIXTURES.intersection(item.fixturenames):
            item.add_marker("real")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    running.is_pure = not item.get_closest_marker("real")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    finally:
        # Raised only now, since Rankle might catch it again, or have met it in another thread.
        errors, running.framework_errors = running.framework_errors, []
        if errors and not item.get_closest_marker("framework_may_fail"):
            raise errors[0]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown():
    running.is_pure = False


@pytest.fixture(autouse=True)
def broken_plugins_are_forgotten():
    with mock.patch.dict(plugins.broken):
        yield


@pytest.fixture(autouse=True)
def native_library_if_real(request):
    if request.node.get_closest_marker("real"):
        request.getfixturevalue("native_library")


@pytest.fixture(scope="session")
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
