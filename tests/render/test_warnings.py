"""Warnings and culprit devices, in each form of a report."""

import io

import pytest
from builders import job
from msgspec.structs import replace

from rankle.analysis.pictures import pictures_of
from rankle.model.report import SCHEMA_VERSION, Certainty, Finding, Report, Verdict
from rankle.render.markdown import to_markdown
from rankle.render.page import to_html
from rankle.render.terminal import write_report

CAUSE = Finding("crash", "rank 0 crashed", Certainty.PROVEN, (0,), (), (), (), "mend it")
OTHER = replace(CAUSE, headline="rank 2 crashed too")
SLOW = Finding("slow", "rank 1 is slow", Certainty.LIKELY, (1,), (), (), (), "cool it down")
HEALTHY = Report(SCHEMA_VERSION, Verdict.HEALTHY, "it moves")
FAILED = Report(SCHEMA_VERSION, Verdict.FAILURE, CAUSE.headline, (CAUSE, OTHER))
PICTURES = pictures_of(job(), HEALTHY)


def text(report, stacks=False):
    write_report(report, stream := io.StringIO(), stacks=stacks)
    return stream.getvalue()


def markdown(report):
    return to_markdown(report, PICTURES).decode()


def page(report):
    return to_html(report, PICTURES).decode()


MARKS = {text: "\nwarning: ", markdown: "\n### Warning: ", page: "<b>Warning:</b> "}
every_form = pytest.mark.parametrize("form", MARKS)


@every_form
def test_warning_is_marked_and_follows_the_findings(form):
    shown = form(replace(FAILED, warnings=(SLOW,)))
    assert shown.index(OTHER.headline) < shown.index(MARKS[form] + SLOW.headline)
    assert "warning" not in form(FAILED).lower()


@every_form
def test_healthy_report_shows_a_warning_with_its_device_and_fix(form):
    shown = form(replace(HEALTHY, warnings=(replace(SLOW, culprit_devices=("gpu3",)),)))
    assert "healthy: it moves" in shown
    warning = shown.partition(MARKS[form])[2]
    assert "rank 1 with device gpu3" in warning
    assert SLOW.help in warning


@every_form
def test_warnings_that_are_left_out_are_counted(form):
    shown = form(replace(HEALTHY, warnings=(SLOW,) * 50))
    assert f"{50 - shown.count(SLOW.headline)} more" in shown


def test_stacks_shows_every_warning():
    assert text(replace(HEALTHY, warnings=(SLOW,) * 50), stacks=True).count(SLOW.headline) == 50


@every_form
@pytest.mark.parametrize(
    ("ranks", "devices", "words"),
    [
        ((0,), ("gpu0",), "rank 0 with device gpu0 on node7"),
        ((), ("gpu0", "gpu1"), "devices gpu0 and gpu1 on node7"),
        ((0,), (), "rank 0 on node7"),
        ((), (), "host node7"),
    ],
)
def test_devices_are_named_among_the_culprits(form, ranks, devices, words):
    cause = replace(CAUSE, culprit_ranks=ranks, culprit_devices=devices, culprit_hosts=("node7",))
    assert words in form(replace(FAILED, findings=(cause,)))


@pytest.mark.parametrize(
    ("form", "markup"), [(text, "\x1b[2J"), (markdown, "[a](b)"), (page, "<img src=x>")]
)
def test_a_jobs_words_in_a_warning_or_a_device_are_escaped(form, markup):
    warning = replace(SLOW, headline=markup, culprit_devices=(markup,))
    assert markup not in form(replace(HEALTHY, warnings=(warning,)))
