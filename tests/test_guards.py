"""The guards of conftest.py, on tests that are written to trip them."""

import re
import subprocess
import sys
from pathlib import Path

import jobs
import pytest

TESTS = """
import os, subprocess, pytest
from rankle.knowledge import plugins

def raise_in(name):
    with plugins.guarded(name, lambda gap: None):
        raise KeyError(name)

@pytest.fixture(scope="module")
def compiled(): subprocess.run(["true"])

def test_unmarked_process(): os.system("true")
def test_unmarked_fixture(compiled): pass
def test_own_framework(): raise_in("torch")
def test_third_party(): raise_in("toy")
@pytest.mark.framework_may_fail
def test_opted_out(): raise_in("torch")
def test_marked_by_its_fixture(start): start(["true"])
"""


@pytest.mark.real
def test_unmarked_process_and_failed_framework_fail_a_test(tmp_path):
    (file := tmp_path / "test_inner.py").write_text(TESTS)
    settings = Path(__file__).parents[1] / "pyproject.toml"
    command = [sys.executable, "-m", "pytest", "-c", settings, "-p", "conftest", "-rA", file]
    command += ["--basetemp", tmp_path / "inner", "-p", "no:cacheprovider"]
    output = subprocess.run(command, capture_output=True, text=True, timeout=jobs.PATIENCE).stdout
    assert set(re.findall(r"^([A-Z]+) \S*::test_(\w+)", output, re.MULTILINE)) == {
        ("FAILED", "unmarked_process"),
        ("ERROR", "unmarked_fixture"),
        ("FAILED", "own_framework"),
        ("PASSED", "third_party"),
        ("PASSED", "opted_out"),
        ("PASSED", "marked_by_its_fixture"),
    }, output
