"""Each launcher's prefixes and exit summaries, which come from its framework's folder."""

import pytest

import rankle
from rankle.readers.evidence import Origin
from rankle.readers.prefixes import split_prefixes

TRACEBACK = 'Traceback (most recent call last):\n  File "/job/a.py", line 2, in f\nKeyError: 7'
EXITS = {
    "horovodrun": ("Process 2 exit with status code 134.", (2, None, -6)),
    "horovodrun's summary": ("Process name: 2\nExit code: 1", (2, None, 1)),
    "mpirun": ("process rank 3 with PID 9 on node a exited on signal 11 (Segv).", (3, None, -11)),
    "mpirun's summary": ("  Process name: [[77,1],3]\n  Exit code:    5", (3, None, 5)),
    "mpiexec": ("=   RANK 1 PID 90 RUNNING AT a\n=   KILLED BY SIGNAL: 9 (Killed)", (1, None, -9)),
    "srun": ("srun: error: a: task 4: Killed", (4, None, -9)),
    "deepspeed": ("['python', 'a.py'] exits with return code = -11", (None, None, -11)),
    "torchrun": ("failed (exitcode: -9) local_rank: 1 (pid: 90) of binary", (None, 1, -9)),
    "spawn": ("process 1 terminated with signal SIGSEGV", (None, 1, -11)),
    "spawn's traceback": (
        f"-- Process 1 terminated with the following error:\n{TRACEBACK}",
        (None, 1, None),
    ),
    "shell": ("run.sh: line 3:  90 Bus error  (core dumped) python a.py", (None, None, -7)),
}


def processes_in(tmp_path, text):
    (tmp_path / "log").write_text(text)
    return rankle.load(tmp_path / "log").processes


@pytest.mark.parametrize("name", EXITS)
def test_who_ended_and_how(tmp_path, name):
    text, expected = EXITS[name]
    [process] = processes_in(tmp_path, text)
    assert (process.rank, process.local_rank, process.exit_status) == expected


def test_the_kernel_explains_a_kill_that_a_launcher_reported(tmp_path):
    text = f"{EXITS['torchrun'][0]}\nOut of memory: Killed process 90 (python)"
    (tmp_path / "log").write_text(text)
    [finding] = rankle.diagnose(rankle.load(tmp_path / "log")).findings
    assert (finding.code, finding.blame) == ("out-of-memory", "resources")


@pytest.mark.parametrize(
    ("prefix", "writer"),
    [
        ("Mon Mar  2 10:00:01 2026[1,3]<stderr>:", {"rank": 3}),
        ("[3] ", {"rank": 3}),
        (" 1: [default2]:", {"task": 1, "local_rank": 2}),
        ("[1]<stdout>:[default2]:[rank10]: ", {"task": 1, "local_rank": 2, "rank": 10}),
        (
            "(Worker pid=90, ip=10.0.0.2) ",
            {
                "tag": "Worker pid=90, ip=10.0.0.2",
                "pid": 90,
                "host": "10.0.0.2",
                "stream": "10.0.0.2",
            },
        ),
    ],
)
def test_prefix(prefix, writer):
    assert split_prefixes(f"{prefix}text", Origin("log")) == ("text", Origin("log", **writer))
