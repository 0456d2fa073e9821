"""The preloaded library wraps `write`, and must not be taken for what holds a writer up."""

import json
import sys

import pytest
from jobs import run_rankle

pytestmark = pytest.mark.real


def test_write_to_a_full_pipe_is_reported_and_ended(tmp_path):
    (tmp_path / "job.py").write_text("import os\n_, end = os.pipe()\nos.write(end, bytes(1 << 22))")
    options = ("--timeout", 2, "--json", "report.json")
    result = run_rankle("run", *options, "--", sys.executable, "job.py", cwd=tmp_path)
    finding = json.loads((tmp_path / "report.json").read_text())["findings"][0]
    assert (result.returncode, finding["places"][0]["line"]) == (124, 3)
    assert "full pipe" in finding["headline"]
