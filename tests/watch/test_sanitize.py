"""`rankle run --sanitize thread`, with the system's compiler and its runtime."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig

import jobs
import pytest
from faults import text_of

from rankle.analysis.diagnose import diagnose
from rankle.frameworks.sanitizers.readers import events_in
from rankle.frameworks.sanitizers.run.runtime import find_runtime
from rankle.model.errors import RankleError
from rankle.model.snapshot import FORMAT_VERSION, Snapshot
from rankle.watch.sanitize.launch import prepare

REPORT = """\
WARNING: ThreadSanitizer: data race (pid=7)
  Write of size 8 at 0x7b04 by thread T1:
    #0 memcpy tsan_interceptors.cpp:1 (/lib/libtsan.so.2+0x1)
    #1 fill /src/a.c:3 (/my libs/{first}.so+0x2)

  Previous read of size 8 at 0x7b04 by main thread:
    #0 memcmp tsan_interceptors.cpp:2 (/lib/libtsan.so.2+0x3)
    #1 check /src/a.c:9 (/my libs/{second}.so+0x4)

SUMMARY: ThreadSanitizer: data race /src/a.c:3 in fill
"""


def compile_library(source, library, *options):
    command = ["cc", "-g", "-O1", "-shared", "-fPIC", "-pthread", *options, "-o", library, source]
    return subprocess.run(command, capture_output=True).returncode == 0


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    """The folder of `tally`, built with the sanitizer."""
    folder = tmp_path_factory.mktemp("extension")
    options = "-fsanitize=thread", "-I", sysconfig.get_path("include")
    if not compile_library(jobs.program("tally.c"), folder / "tally.so", *options):
        pytest.skip("the compiler has no ThreadSanitizer")
    try:
        prepare(["true"], os.environ).close()
    except RankleError as error:
        if "cannot start" not in str(error):
            raise
        pytest.skip(str(error))
    return folder


@pytest.fixture
def sanitize(start, extension, tmp_path):
    def run(command, **variables):
        variables |= {"PYTHONPATH": str(extension), "TMPDIR": str(tmp_path)}
        job = start(jobs.watched(command, "--sanitize", "thread"), environment=variables)
        status, report = job.finish()
        assert not list(tmp_path.glob("rankle-sanitizer-*"))
        return job, status, report

    return run


def two_ranks(*arguments):
    rank = shlex.join(jobs.python("sanitized", *arguments))
    return ["bash", "-c", f"for r in 0 1; do RANK=$r WORLD_SIZE=2 env {rank} & done; wait"]


def test_a_race_on_two_ranks_is_reported_once_with_both_lines(sanitize):
    job, status, report = sanitize(two_ranks("race"))
    [finding] = report.findings
    assert (status, report.verdict, finding.code) == (0, "failure", "data-race")
    assert (finding.certainty, finding.culprit_ranks) == ("proven", (0, 1))
    assert [place.function for place in finding.places] == ["add_batch", "count"]
    assert all(place.source.endswith("# here") for place in finding.places)
    assert job.output().count(finding.headline) == 1
    for said in ("which tally.so needs", "OPENBLAS_NUM_THREADS=1"):
        assert said in job.output() and said in "\n".join(report.notes)
    [incident] = job.incidents()
    assert (incident / "sanitizer.log").read_text().count("WARNING: ThreadSanitizer") == 2
    assert jobs.run_rankle("explain", incident / "snapshot.rankle").returncode == 1


def test_its_twin_is_healthy(sanitize):
    job, status, report = sanitize(two_ranks("race", "healthy"))
    assert (status, report.verdict, report.gaps, job.incidents()) == (0, "healthy", (), [])


def test_only_interpreters_get_the_runtime_and_options_are_kept(sanitize):
    job, status, report = sanitize(
        jobs.python("sanitized", "children"), TSAN_OPTIONS="history_size=3:log_path=mine"
    )
    assert (status, report.findings[0].code) == (0, "data-race"), job.output()
    [log] = job.folder.glob("mine.*")
    assert "data race" in log.read_text()


def test_options_that_a_script_sets_do_not_lose_the_reports(sanitize):
    command = ["env", "TSAN_OPTIONS=exitcode=9", *jobs.python("sanitized", "race")]
    _, status, report = sanitize(command)
    assert (status, report.findings[0].code) == (9, "data-race")


def test_a_launcher_is_left_out(sanitize, tmp_path):
    launcher = tmp_path / "torchrun"
    launcher.write_text("assert 'libtsan' not in open('/proc/self/maps').read()")
    _, status, report = sanitize([sys.executable, "-u", launcher])
    assert status == 0
    assert "no Python interpreter" in report.gaps[0].why


def test_a_forked_child_can_start_threads(sanitize):
    job, status, report = sanitize(jobs.python("sanitized", "threads-after-fork"))
    assert (status, report.verdict) == (0, "healthy"), job.output()


def test_a_crash_is_still_caught_and_comes_before_the_race(sanitize):
    _, status, report = sanitize(jobs.python("sanitized", "race-then-crash"))
    assert (status, [finding.code for finding in report.findings]) == (-11, ["crash", "data-race"])
    assert report.findings[0].places[0].source.endswith("# here")


def test_races_are_reported_when_a_stuck_job_is_ended(sanitize):
    _, status, report = sanitize(jobs.python("sanitized", "race-then-deadlock"))
    assert (status, report.verdict, report.findings[-1].code) == (124, "deadlock", "data-race")


def test_a_thread_that_blocks_inside_the_runtime(start, extension, tmp_path):
    library = tmp_path / "libreenters.so"
    assert compile_library(jobs.program("fork_handlers.c"), library)
    preload = f"LD_PRELOAD={library} {find_runtime(['true'], os.environ, None).path}"
    command = ["env", preload, *jobs.python("sanitized", "reenters")]
    job = start(["setarch", "-R", *command])
    job.wait_ready()
    _, report = job.settle("sanitizer-blocked", patient=False)
    finding = report.findings[0]
    assert (report.verdict, finding.permanent) == ("deadlock", True)
    assert "ThreadSanitizer" in text_of(finding)
    assert finding.places[0].source.endswith("# here")


@pytest.mark.real
def test_the_runtime_that_an_extension_needs_is_preferred(extension, tmp_path):
    runtime, needy = tmp_path / "lib/libtsan.so.7", tmp_path / "needy.so"
    runtime.parent.mkdir()
    assert compile_library(os.devnull, runtime, "-Wl,-soname,libtsan.so.7", "-xc")
    assert compile_library(runtime, needy, "-Wl,--no-as-needed,-rpath,$ORIGIN/lib")
    variables = {"PYTHONPATH": str(tmp_path)}
    assert find_runtime(["true"], variables, None).path == str(runtime)
    other = shutil.move(runtime, tmp_path / "libtsan.so.8")
    assert find_runtime(["true"], variables | {"LD_PRELOAD": str(other)}, None).path == str(other)
    with pytest.raises(RankleError, match=r"needy\.so needs libtsan\.so\.7: install"):
        find_runtime(["true"], variables, None)


@pytest.mark.real
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--sanitize", "address"), "takes `thread`"),
        (("--sanitizer-runtime", "libtsan.so"), "needs --sanitize"),
        (("--sanitize", "thread", "--sanitizer-runtime", "missing.so"), "does not exist"),
        (("--sanitize", "thread", "--sanitizer-runtime", __file__), "is no ThreadSanitizer"),
    ],
)
def test_bad_usage(options, words):
    result = jobs.run_rankle("run", *options, "--", "true")
    assert result.returncode == 2
    assert words in result.stderr and result.stderr.count("\n") == 1


def judged(*texts):
    events = [
        event
        for rank, text in enumerate(texts)
        for event in events_in(text, 7 + rank, rank, lambda path: "own" in path)
    ]
    return diagnose(Snapshot(FORMAT_VERSION, events=tuple(events), job_status=0))


@pytest.mark.parametrize(
    ("first", "second", "certainties"),
    [("own", "own", ["proven"]), ("own", "wheel", ["possible"]), ("wheel", "wheel", [])],
)
def test_uninstrumented_code_is_not_blamed(first, second, certainties):
    report = judged(REPORT.format(first=first, second=second))
    assert [finding.certainty for finding in report.findings] == certainties
    assert certainties or (report.verdict == "healthy" and "wheel.so" in report.notes[0])


def test_a_report_that_lost_a_stack_joins_the_whole_one():
    lines = REPORT.format(first="own", second="own").splitlines()
    partial = [*lines[:6], "    [failed to restore the stack]", *lines[8:]]
    [finding] = judged("\n".join(partial), "\n".join(lines)).findings
    assert (finding.culprit_ranks, len(finding.places)) == ((0, 1), 2)


@pytest.mark.real
@pytest.mark.parametrize(("twin", "verdict"), [((), "failure"), (("healthy",), "healthy")])
def test_hunt_counts_a_reported_race_as_a_failure(extension, tmp_path, twin, verdict):
    options = ("--sanitize", "thread", "--runs", 2, "--json", "-")
    command = jobs.python("sanitized", "race", *twin)
    variables = os.environ | {"PYTHONPATH": str(extension), "SCENARIO_FOLDER": str(tmp_path)}
    result = jobs.run_rankle("hunt", *options, "--", *command, cwd=tmp_path, env=variables)
    report = json.loads(result.stdout)
    assert report["verdict"] == verdict
    assert [finding["code"] for finding in report["findings"]] == ["data-race"] * (not twin)
