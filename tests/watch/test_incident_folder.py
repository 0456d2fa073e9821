"""The folder for incidents may be a link, or on a disk that is full."""

import os
import subprocess
import sys

import pytest
from jobs import run_rankle

from rankle.watch.multinode.meeting import Meeting

FAILS = [sys.executable, "-c", "print('x' * 100_000); raise ValueError('boom')"]
FILES = ["output.log", "report.json", "report.txt", "snapshot.rankle"]


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("cannot mount a file system")
    yield folder
    subprocess.run(["umount", folder], check=True)


@pytest.fixture
def full_disk(disk):
    (disk / "filler").write_bytes(bytes(64 << 10))
    yield disk
    assert os.listdir(disk) == ["filler"]


def the_message(folder, *command):
    result = run_rankle(*command, "--", *FAILS, cwd=folder)
    assert result.returncode == 1
    assert "has raised `ValueError: boom`" in result.stdout + result.stderr
    [message] = [line for line in result.stderr.splitlines() if line.startswith("rankle: ")]
    return message


@pytest.mark.real
@pytest.mark.parametrize("exists", [True, False])
def test_link_is_followed_and_kept(tmp_path, exists):
    (link := tmp_path / "rankle-incidents").symlink_to("scratch/mine")
    if exists:
        (tmp_path / "scratch/mine").mkdir(parents=True)
    assert "the incident is in" in the_message(tmp_path, "run")
    assert link.is_symlink()
    assert sorted(path.name for path in tmp_path.glob("scratch/mine/*/*")) == FILES


@pytest.mark.real
def test_healthy_job_makes_nothing(tmp_path):
    (tmp_path / "rankle-incidents").symlink_to("missing")
    result = run_rankle("run", "--", "true", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert os.listdir(tmp_path) == ["rankle-incidents"]


@pytest.mark.real
@pytest.mark.parametrize(("target", "cause"), [("file", "is not a folder"), ("link", "Too many")])
def test_link_to_no_folder(tmp_path, target, cause):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "link").symlink_to(target)
    assert cause in the_message(tmp_path, "run", "--folder", "link")
    assert (tmp_path / "file").read_text() == "mine"
    assert (tmp_path / "link").is_symlink()


@pytest.mark.real
@pytest.mark.skipif(os.geteuid() != 0, reason="cannot make another user's link")
def test_another_users_link_in_a_shared_folder_is_not_followed(tmp_path):
    tmp_path.chmod(0o1777)
    (tmp_path / "theirs").mkdir()
    (link := tmp_path / "rankle-incidents").symlink_to("theirs")
    os.lchown(link, 4242, 4242)
    assert "another user's link" in the_message(tmp_path, "run")
    with pytest.raises(PermissionError):
        Meeting.convene(link, "job", b"call")
    assert link.is_symlink()
    assert not os.listdir(tmp_path / "theirs")


@pytest.mark.real
@pytest.mark.parametrize("command", [["run"], ["hunt", "--runs", "1"]])
def test_full_disk_costs_only_the_folder(tmp_path, full_disk, command):
    assert "No space left" in the_message(tmp_path, *command, "--folder", full_disk / "a/b")


@pytest.mark.real
def test_file_that_does_not_fit_costs_no_other(tmp_path, disk):
    assert "without output.log: No space left" in the_message(tmp_path, "run", "--folder", disk)
    assert sorted(path.name for path in disk.glob("*/*")) == FILES[1:]


@pytest.mark.real
def test_full_disk_is_not_taken_for_another_watchers_meeting(full_disk):
    with pytest.raises(OSError, match="No space left"):
        Meeting.convene(full_disk / "incidents", "job", b"call")


def test_meeting_leaves_only_the_link(tmp_path):
    (link := tmp_path / "link").symlink_to("scratch/mine")
    meeting = Meeting.convene(link, "job", b"call")
    assert Meeting.convene(link, "job", b"another") is None
    meeting.close()
    assert os.listdir(tmp_path) == ["link"]
