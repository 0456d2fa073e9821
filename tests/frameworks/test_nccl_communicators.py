"""NCCL's communicators, read from a process that holds nothing else of NCCL."""

import json
import shutil
import subprocess

import jobs
import pytest

import rankle
from rankle.collect.process.probes import Probes
from rankle.collect.process.target import Target
from rankle.frameworks.nccl.details import Communicator, Details
from rankle.model.snapshot import Device

USUAL = Communicator(0xFEDC000000000001, 0, 2, (3, 0, 0, 0, 40), advanced=False)


@pytest.fixture
def library(tmp_path):
    def build(name="libnccl.so.2", version="2.30.7", *flags):
        path = tmp_path / name
        source = jobs.program("listed_communicators.c")
        command = ["cc", "-shared", "-fPIC", f'-DVERSION="{version}"', *flags, source, "-o", path]
        subprocess.run(command, check=True)
        return str(path)

    return build


@pytest.fixture
def rank(start):
    def start_rank(libraries):
        command = jobs.python("holds_communicators", json.dumps(libraries))
        job = start(command, environment={"RANK": "0", "WORLD_SIZE": "1"})
        job.wait_ready()
        return job

    return start_rank


def communicators(snapshot):
    details = snapshot.processes[0].details_of("nccl", Details)
    return details and sorted(details.communicators, key=lambda each: each.hash)


def gaps(snapshot):
    return [gap.why for gap in snapshot.gaps if "NCCL" in gap.what]


def test_each_is_read_with_its_own_progress_and_error(library, rank):
    others = [{"commHash": 1, "busy": 1}, {"commHash": 2, "rank": 4, "nRanks": 5, "asyncResult": 6}]
    snapshot = rank({library(): [{}, *others]}).glance()
    busy, failed, usual = communicators(snapshot)
    assert busy.advanced
    assert failed == Communicator(2, 4, 5, USUAL.launched, advanced=False, error=6)
    assert usual == USUAL
    assert snapshot.processes[0].device == Device("GPU 1", "0000:1b:00.0")
    assert not gaps(snapshot)


def test_every_copy_of_nccl_counts_for_the_watcher(library, rank):
    names = "libnccl.so.2", "libnccl-1a2b3c.so.2.30", "libtorch_cuda.so"
    job = rank({library(name): [{}] for name in names})
    probes = Probes()
    probes.open(Target(job.pid))
    assert probes.calls_issued() == 3 * sum(USUAL.launched)


@pytest.mark.parametrize(
    ("version", "fields"),
    [
        ("2.99.1", {}),
        ("2.27.5", {}),
        ("2.30.7", {"startMagic": 0}),
        ("2.30.7", {"endMagic": 0}),
        ("2.30.7", {"rank": 2}),
        ("2.30.7", {"rank": -1}),
    ],
)
def test_unknown_build_is_a_gap_that_names_its_version(library, rank, version, fields):
    snapshot = rank({library(version=version): [fields]}).glance()
    assert communicators(snapshot) is snapshot.processes[0].device is None
    assert gaps(snapshot) == [f"this build of NCCL {version} has an unknown layout"]


def test_nccl_that_is_only_loaded_is_no_gap(library, rank):
    old = library("libnccl.so.2.21", "2.21.5", "-DUNLISTED")
    snapshot = rank({library(version="2.99.1"): [], old: []}).glance()
    assert communicators(snapshot) is None
    assert not gaps(snapshot)


def test_nccl_in_use_that_keeps_no_list_is_a_gap(library, rank):
    job = rank({library("libnccl.so.2", "2.21.5", "-DUNLISTED"): [{"serves": 1}]})
    [why] = jobs.wait_until(lambda: gaps(job.glance()), "its thread to be seen")
    assert "NCCL 2.21.5" in why


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_core_gives_them_too(library, rank, tmp_path):
    job = rank({library(): [{}], library("libtorch_cuda.so", "2.99.1"): [{}]})
    command = ["gdb", "-batch", "-nx", "-p", str(job.pid), "-ex", f"gcore {tmp_path}/core"]
    subprocess.run(command, check=True, capture_output=True)
    snapshot = rankle.load(tmp_path / "core")
    assert communicators(snapshot) == [USUAL]
    assert "2.99.1" in gaps(snapshot)[0]
