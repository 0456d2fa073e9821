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


def visits_of_helper(folder, plan, **variables):
    board = Board(folder)
    environment = board.set_up(plan, os.environ | variables)
    subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True)
    return {callers(visit): visit for visit in board.visits() if callers(visit)[:1] == ("helper",)}


def callers(visit):
    return tuple(place.function for place in sites.window_site(visit).places[:3])


def test_site_is_told_apart_by_its_caller_and_shows_the_stack_that_paused(tmp_path):
    met = visits_of_helper(tmp_path, Plan(1))
    assert list(met) == [("helper", "load", "<module>"), ("helper", "save", "early")]
    second_visit = Pause(met["helper", "save", "early"].site, 0.001, skip=1)
    met = visits_of_helper(tmp_path, Plan(1, (second_visit,)))
    assert [stack for stack, visit in met.items() if visit.pauses] == [("helper", "save", "late")]


@pytest.mark.parametrize(
    ("variables", "rank"),
    [({}, None), ({"SLURM_PROCID": "5"}, 5), ({"SLURM_PROCID": "5", "RANK": "2"}, 2)],
)
def test_pause_tells_the_rank_that_the_innermost_launcher_gave(tmp_path, variables, rank):
    site = visits_of_helper(tmp_path, Plan(1))["helper", "load", "<module>"].site
    met = visits_of_helper(tmp_path, Plan(1, (Pause(site, 0.001),)), **variables)
    assert [visit.rank for visit in met.values() if visit.pauses] == [rank]
