"""A third party's probe, in one file that an entry point names."""

import gzip
import subprocess
import sys
import textwrap

import msgspec
import pytest
from jobs import PATIENCE, run_rankle, wait_until

from rankle.knowledge import secrets
from rankle.model.snapshot import GapKind, Process
from rankle.storage.snapshots import decode_snapshot

PROGRAM = """
import pathlib, sys, time, types
toy = sys.modules["toy"] = types.ModuleType("toy")
toy.queue, toy.rank, toy.word = "batches", 3, "plain-looking-word"
pathlib.Path("ready.0").touch()
time.sleep(3600)
"""
HEAD = """
import dataclasses
from msgspec.structs import replace
from rankle.collect.process.probe import Probe
from rankle.knowledge.framework import Framework
from rankle.model.threads import Call, CallKind

FRAMEWORK = Framework(launchers=("toyrun",))

class PROBE(Probe):
    def read(self, name):
        return self.target.modules["toy"].attribute(name)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install_probe(methods=""):
        package = tmp_path / "plugin" / "toy-1.dist-info"
        package.mkdir(parents=True)
        (package / "METADATA").write_text("Name: toy\nVersion: 1\n")
        (package / "entry_points.txt").write_text("[rankle.frameworks]\ntoy = rankle_toy\n")
        body = textwrap.indent(textwrap.dedent(methods), "    ")
        (package.parent / "rankle_toy.py").write_text(HEAD + body)
        monkeypatch.setenv("PYTHONPATH", str(package.parent))

    return install_probe


@pytest.fixture
def capture_with(install, start, tmp_path):
    def capture(methods):
        job = start([sys.executable, "-c", PROGRAM])
        wait_until((job.folder / "ready.0").exists, "the job to be ready")
        install(methods)
        result = run_rankle("attach", job.pid, "--save", tmp_path / "saved")
        assert "Traceback" not in result.stderr
        return decode_snapshot(gzip.decompress((tmp_path / "saved").read_bytes()))

    return capture


def test_probe_gives_a_rank_a_call_and_masked_details(capture_with):
    snapshot = capture_with("""
        def rank_hint(self, hint, threads):
            return dataclasses.replace(hint, joined=self.read("rank").integer())

        def describe_thread(self, thread, inspection):
            return replace(thread, call=Call(CallKind.PENDING, self.read("queue").text()))

        def describe(self, process, inspection):
            peers = [{"name": self.read("queue").text(), "password": self.read("word").text()}]
            return process.with_details("toy", {"peers": peers})
    """)
    [process] = snapshot.processes
    assert process.rank == 3
    assert process.threads[0].call.operation == "batches"
    assert process.details == {"toy": {"peers": [{"name": "batches", "password": "***"}]}}
    assert not snapshot.gaps


@pytest.mark.parametrize(
    "method",
    [
        "def __init__(self, target): raise KeyError",
        "def rank_hint(self, *_): raise KeyError",
        "def calls_issued(self): return None",
        "def sample(self): open('/no/such/file')",
        "def describe_thread(self, *_): return None",
        "def describe(self, process, _): return process.with_details('toy', self)",
    ],
    ids=lambda method: method[4:].partition("(")[0],
)
def test_probe_that_fails_costs_only_a_gap(capture_with, method):
    snapshot = capture_with(method)
    [gap], [process] = snapshot.gaps, snapshot.processes
    assert (gap.kind, gap.what) == (GapKind.PLUGIN, "what is known of toy")
    assert process.threads[0].python
    assert process.threads[0].wait


@pytest.mark.parametrize("first", ["rankle_toy", "rankle.collect.process.target"])
@pytest.mark.real
def test_plugin_is_found_whatever_is_imported_first(install, first):
    install()
    check = "from rankle.knowledge import catalog; assert catalog.is_launcher(['toyrun'])"
    subprocess.run([sys.executable, "-c", f"import {first}; {check}"], check=True, timeout=PATIENCE)


def test_secrets_are_masked_anywhere_in_details():
    address = "postgres://ada:{}@db/runs".format
    details = {"deep": [{"url": address("in-a-value1")}], "mixed": (1, address("after-a-number2"))}
    process = Process(1).with_details("toy", details | {address("in-a-key3"): 1})
    text = msgspec.json.encode(secrets.masked(process)).decode()
    assert text.count(address("***")) == 3
