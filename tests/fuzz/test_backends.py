"""How `--backend` finds its adapter."""

import os
import subprocess
import sys

import pytest
from jobs import run_rankle

from rankle.fuzz.adapter import backend_named
from rankle.model.errors import RankleError

PLUGIN = """
from rankle.frameworks.mpi.fuzz import Mpi

class FUZZ_BACKEND(Mpi):
    module = install = "toycomm"
    inspection = "import toycomm"
"""


@pytest.mark.parametrize(
    ("given", "name"),
    [("torch", "torch:gloo"), ("nccl", "torch:nccl"), ("horovod:mpi",) * 2, ("mpi", "mpi")],
)
def test_names(given, name):
    assert backend_named(given).name == name


@pytest.mark.parametrize("given", ["", "gloo:x", "torch:a b", "mpi:x", "slurm"])
def test_wrong_names(given):
    with pytest.raises(RankleError):
        backend_named(given)


@pytest.mark.parametrize(
    ("source", "complaint"),
    [(PLUGIN, "cannot import toycomm"), ("1 / 0", "its plug-in failed with `ZeroDivisionError")],
    ids=["sound", "broken"],
)
@pytest.mark.real
def test_third_party_is_reached_through_its_entry_point(tmp_path, source, complaint):
    (tmp_path / "toy.py").write_text(source)
    (about := tmp_path / "toy-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[rankle.frameworks]\ntoy = toy\n")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = run_rankle("fuzz", "--backend", "toy", cwd=tmp_path, env=environment)
    assert (result.returncode, complaint in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["fuzz", "--help"]])
@pytest.mark.real
def test_help_loads_no_framework(arguments):
    command = [sys.executable, "-v", "-m", "rankle", *arguments]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "import 'rankle.cli.commands'" in loaded
    assert "rankle.frameworks" not in loaded
