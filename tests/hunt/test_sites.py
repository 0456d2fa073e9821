"""What the preloaded library tells of the sites of a real Python program."""

import os
import subprocess
import sys

import pytest

from rankle.hunt import sites
from rankle.hunt.board import Board
from rankle.hunt.plans import Pause, Plan

pytestmark = pytest.mark.real

PROGRAM = """if True:
    import os
    def helper():
        os.getpid()
    def load():
        helper()
    def save():
        helper()
    def early():
        save()
    def late():
        save()
    load()
    early()
    late()
"""


def visits_of_helper(folder, plan):
    board = Board(folder)
    subprocess.run([sys.executable, "-c", PROGRAM], env=board.set_up(plan, os.environ), check=True)
    return {callers(visit): visit for visit in board.visits() if callers(visit)[:1] == ("helper",)}


def callers(visit):
    return tuple(place.function for place in sites.window_site(visit).places[:3])


def test_site_is_told_apart_by_its_caller_and_shows_the_stack_that_paused(tmp_path):
    met = visits_of_helper(tmp_path, Plan(1))
    assert list(met) == [("helper", "load", "<module>"), ("helper", "save", "early")]
    second_visit = Pause(met["helper", "save", "early"].site, 0.001, skip=1)
    met = visits_of_helper(tmp_path, Plan(1, (second_visit,)))
    assert [stack for stack, visit in met.items() if visit.pauses] == [("helper", "save", "late")]
