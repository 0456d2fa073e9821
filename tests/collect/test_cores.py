"""Cores of real processes, written by gdb."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

import jobs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rankle
from rankle.collect.cores import read_core
from rankle.model.errors import RankleError
from rankle.model.threads import Gil

pytestmark = [pytest.mark.real, pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")]
GDB = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off", "--readnever"]


def core_of_crash(folder, command, environment=()):
    gdb = [*GDB, "-ex", "run", "-ex", "generate-core-file core", "--args", *command]
    with jobs.Job(gdb, folder, {"MALLOC_ARENA_MAX": "1", **dict(environment)}) as job:
        job.process.wait(jobs.PATIENCE)
        assert (folder / "core").exists(), job.output()
    return folder / "core"


@pytest.fixture(scope="module")
def segfault(tmp_path_factory, native_library):
    """Its library is a copy, which a test may take away."""
    folder = tmp_path_factory.mktemp("segfault")
    library = {"SCENARIO_LIBRARY": shutil.copy(native_library, folder)}
    return core_of_crash(folder, jobs.python("for_core", "segfault_here"), library)


def test_segfault(segfault):
    report = rankle.diagnose(rankle.load(segfault))
    assert report.verdict == "failure"
    assert report.summary == "rank 2 has crashed with SIGSEGV at address 0x40 in `write_through`"
    assert [place.function for place in report.findings[0].places] == ["step", "write_through"]
    assert read_core(segfault).exit_status == -signal.SIGSEGV


def test_a_core_beside_a_snapshot_is_named_in_a_gap(segfault, tmp_path):
    saved = Path(__file__).parents[1] / "fixtures" / "formats" / "snapshot-1.rankle"
    (tmp_path / "cut").write_bytes(segfault.read_bytes()[:200])
    alone, both = rankle.load(saved), rankle.load(saved, segfault, tmp_path / "cut")
    assert both.processes == alone.processes
    unused, damaged = both.gaps[len(alone.gaps) :]
    assert (unused.what, unused.help) == (str(segfault), "explain it by itself")
    assert damaged.what == str(tmp_path / "cut")


def test_uncaught_exception_in_a_native_thread(tmp_path):
    process = read_core(core_of_crash(tmp_path, jobs.python("for_core", "throw_in_thread")))
    crash = process.ending.crash
    assert (crash.signal, crash.exception_type) == (signal.SIGABRT, "std::out_of_range")
    assert "_M_range_check" in crash.message
    assert any("queue_for_device" in frame.function for frame in crash.native)
    assert process.threads[0].tid == process.pid != crash.tid
    assert process.threads[0].python[0].function == "step"


def test_a_program_that_is_not_python_has_its_rank_from_the_environment(tmp_path):
    command = ["/bin/sh", "-c", "kill -SEGV $$"]
    process = read_core(core_of_crash(tmp_path, command, {"RANK": "5", "API_TOKEN": "hunter2"}))
    assert (process.rank, process.ending.crash.sender) == (5, None)
    assert "hunter2" not in repr(process)


def test_a_hung_process_has_no_ending_and_shows_the_gil(start):
    job = start(jobs.python("for_core", "hang"), environment={"MALLOC_ARENA_MAX": "1"})
    job.wait_ready()

    def starved():
        threads = job.glance().processes[0].threads
        return [thread.gil for thread in threads] == [Gil.HOLDS, Gil.WAITS]

    jobs.wait_until(starved, "the GIL to be kept")
    core = job.folder / "core"

    def dumped_while_waiting():
        command = [*GDB, "-p", str(job.pid), "-ex", f"generate-core-file {core}"]
        subprocess.run(command, capture_output=True, check=True, timeout=jobs.PATIENCE)
        # The waiter wakes every 5 ms, and may be caught between two waits.
        return (process := read_core(core)).threads[1].gil is Gil.WAITS and process

    process = jobs.wait_until(dumped_while_waiting, "a core", seconds=20)
    main, counter = process.threads
    assert (process.ending, process.rank) == (None, 2)
    assert (main.gil, main.python[0].function) == (Gil.HOLDS, "step")
    assert "pause" in main.native[0].function
    assert (counter.name, counter.python[0].function) == ("counter", "count")


@pytest.mark.parametrize("replacement", [None, "/bin/sh"])
def test_a_library_that_is_gone_or_rebuilt_gives_no_names(segfault, replacement):
    library = segfault.parent / "libscenario.so"
    kept = library.rename(segfault.parent / "kept")
    try:
        if replacement:
            shutil.copy(replacement, library)
        crash = read_core(segfault).ending.crash
    finally:
        kept.replace(library)
    assert (crash.native[0].function, Path(crash.native[0].library)) == ("??", library)
    assert crash.python[0].function == "step"


def test_a_core_without_its_threads_is_refused(segfault, tmp_path):
    (tmp_path / "core").write_bytes(segfault.read_bytes()[:200])
    with pytest.raises(RankleError, match="cut short"):
        rankle.load(tmp_path / "core")


@settings(max_examples=60)
@given(st.integers(-30_000, 4000), st.binary(min_size=1, max_size=16), st.booleans())
def test_any_damage_to_headers_and_notes(segfault, at, noise, is_cut):
    damaged = shutil.copy(segfault, segfault.parent / "damaged")
    with open(damaged, "r+b") as file:
        file.seek(at, os.SEEK_END if at < 0 else os.SEEK_SET)
        file.write(noise)
        if is_cut:
            file.truncate()
    with contextlib.suppress(RankleError):
        assert read_core(damaged).threads
