"""The page, in a real browser."""

import pytest
import synthetic
from browser import chromium, opened
from builders import asleep, calls, in_call, job, rank, receiving
from jobs import run_rankle
from msgspec.structs import replace

import rankle
from rankle.model.endings import Ending
from rankle.model.snapshot import History, State
from rankle.model.threads import Frame, Raised

LIBRARY = (Frame("hidden_helper", "/env/site-packages/torch/helper.py", 3),)


def reducing(number, *operations, **more):
    thread = in_call(operations[-1])
    return rank(
        number, thread | {"python": LIBRARY + thread["python"]}, history=calls(*operations), **more
    )


RAISED = Ending(1.0, raised=Raised("ValueError", "nan", LIBRARY))
SNAPSHOTS = {
    "deadlock": job(
        rank(0, receiving(1)), rank(1, receiving(0)), reducing(2, "barrier"), reducing(3, "barrier")
    ),
    "stall": job(reducing(0, "barrier"), rank(1, asleep())),
    "failure": job(
        reducing(0, "barrier"), rank(1, asleep(), state=State.EXITED, exit_status=1, ending=RAISED)
    ),
    "healthy": job(rank(0, asleep(), history=History(calls("barrier"), advanced=True))),
    "inconclusive": job(reducing(0, "barrier"), size=2),
}


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page_of(tmp_path):
    def write(snapshot):
        rankle.save(snapshot, tmp_path / "snapshot")
        result = run_rankle("explain", tmp_path / "snapshot", "--html", tmp_path / "page.html")
        assert result.returncode != 2, result.stderr
        return tmp_path / "page.html"

    return write


@pytest.mark.parametrize("verdict", SNAPSHOTS)
def test_each_verdict_opens_cleanly_and_leads_with_its_cause(browser, page_of, verdict):
    report = rankle.diagnose(SNAPSHOTS[verdict])
    with opened(browser, page_of(SNAPSHOTS[verdict])) as page:
        assert verdict in page.text_content(".verdict")
        assert page.inner_text("h1") == report.summary.replace("`", "")
        assert page.locator("header .fix").count() == len(report.findings[:1])


def test_cycle_stands_out_victims_are_folded_and_a_key_shows_a_stack(browser, page_of):
    with opened(browser, page_of(SNAPSHOTS["deadlock"])) as page:
        assert sorted(page.locator(".box.cycle b").all_inner_texts()) == ["rank 0", "rank 1"]
        assert page.locator(".graph .arrow.cycle").count() == 2
        assert page.locator(".thread:visible").count() == 0
        page.locator(".box.many", has_text="ranks 2-3").focus()
        page.keyboard.press("Enter")
        assert "train.py:10" in page.inner_text(".thread:visible")


def test_inferred_wait_is_dashed(browser, page_of):
    unrecorded = job(rank(0, in_call("barrier"), history=None), rank(1, asleep(), history=None))
    with opened(browser, page_of(unrecorded)) as page:
        script = "arrows => arrows.map(each => getComputedStyle(each).strokeDasharray == 'none')"
        assert sorted(page.locator(".graph .arrow").evaluate_all(script)) == [False, True]


def test_collectives_settings_and_search(browser, page_of):
    usual = [
        reducing(n, "barrier", "all_reduce", settings={"OMP_NUM_THREADS": "1"}) for n in (0, 1)
    ]
    odd = reducing(2, "barrier", "broadcast", settings={"OMP_NUM_THREADS": "8"})
    odd = replace(odd, threads=(replace(odd.threads[0], python=odd.threads[0].python[1:]),))
    with opened(browser, page_of(job(*usual, odd))) as page:
        parting = page.locator(".parting code").all_inner_texts()
        assert parting == ["broadcast", "all_reduce"]
        assert "8 on rank 2" in page.inner_text("#settings")
        frame = page.locator("#stacks .frame", has_text="helper.py")
        assert not frame.is_visible()
        page.fill("#search", "HELPER.py")
        assert frame.is_visible()
        assert page.inner_text("#matches") == "1 of 2 stacks"


def test_theme_follows_the_system_until_it_is_switched(browser, page_of):
    with opened(browser, page_of(SNAPSHOTS["stall"]), color_scheme="dark") as page:
        background = "getComputedStyle(document.body).backgroundColor"
        dark = page.evaluate(background)
        page.click("#theme")
        assert dark < page.evaluate(background)


def test_sixteen_thousand_ranks(browser, page_of):
    file, culprit = page_of(synthetic.snapshot(16_000)), synthetic.culprit_of(16_000)
    assert file.stat().st_size < 5_000_000
    with opened(browser, file) as page:
        assert (page.locator(".map i").count(), page.locator(".map .culprit").count()) == (
            16_000,
            1,
        )
        assert page.locator(".box").count() <= 21
        page.fill("#find", str(culprit))
        assert page.inner_text("#found") == f"rank {culprit} on node{culprit // 8:05}: culprit"


def test_hunt_shows_each_group_of_failures(browser, tmp_path):
    script = "echo >> runs; n=$(wc -l < runs); test $n = 1 || exit $((3 + n % 2))"
    options = ("--runs", 4, "--no-narrow", "--html", "page.html")
    run_rankle("hunt", *options, "--", "sh", "-c", script, cwd=tmp_path)
    with opened(browser, tmp_path / "page.html") as page:
        assert page.get_by_text("in 2 disturbed runs").count() == 2
        assert page.locator(".command", has_text="rankle hunt --replay").count() == 2
