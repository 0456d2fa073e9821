"""`scripts/check-wheels`, on a made-up wheel. Real ones are too large for a test."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts/check-wheels"
SOURCE = """
const char banner[] = "NCCL version 2.99.1+cuda14.0";
struct ncclComm {
    long startMagic, commHash;
    int rank, nRanks, nvmlDev, asyncResult;
    long busId, seqNumber[5], endMagic;
} **ncclComms;
int nNcclComms;
"""

pytestmark = [pytest.mark.real, pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")]


def check(*paths):
    done = subprocess.run([sys.executable, SCRIPT, *paths], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    return done.stdout


@pytest.mark.parametrize(
    ("flag", "expected"),
    [("-g", 'add to LAYOUTS: "2.99.1": Layout(8, 16, 24, 32, 28, 40, 80),'), ("-g0", "no DWARF")],
)
def test_new_release_fails_with_the_row_to_add(tmp_path, flag, expected):
    command = ["cc", flag, "-shared", "-xc", "-", "-o", tmp_path / "library"]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    with zipfile.ZipFile(tmp_path / "nccl.whl", "w") as wheel:
        wheel.write(tmp_path / "library", "nvidia/nccl/lib/libnccl.so.2")
    assert expected in check(tmp_path / "nccl.whl")


def test_what_is_no_wheel_fails_in_a_line(tmp_path):
    assert check(tmp_path, tmp_path / "absent", SCRIPT).count("FAIL") == 3
