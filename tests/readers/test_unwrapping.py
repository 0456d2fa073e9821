"""A log gives the same answer, whatever has stored it."""

import csv
import io
import json
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from logs import CRASH, answer, explain, loses, raises, steps, times_out, torchrun_says

import rankle
from rankle.readers.times import time_in


def stamp(number):
    return f"2026-03-02T10:{10 + number // 60}:{number % 60:02}.5Z"


def prefixed(shape):
    return lambda lines: [shape.format(n=n, t=stamp(n)) + line for n, line in enumerate(lines)]


def records(make):
    return lambda lines: [json.dumps(make(line, stamp(n))) for n, line in enumerate(lines)]


def document(make, **options):
    return lambda lines: json.dumps(make([(x, stamp(n)) for n, x in enumerate(lines)]), **options)


def as_csv(lines):
    text = io.StringIO()
    rows = ((stamp(n), "n1", line) for n, line in enumerate(lines))
    csv.writer(text).writerows([("Date", "Host", "Message"), *rows])
    return text.getvalue()


def in_parts(lines):
    halves = ((line[: len(line) // 2], line[len(line) // 2 :]) for line in lines)
    return [
        f"{stamp(0)} stderr {tag} {x}" for pair in halves for tag, x in zip("PF", pair, strict=True)
    ]


LINE_BY_LINE = {
    "CRI": prefixed("{t} stderr F "),
    "Compose": prefixed("fit-1  | "),
    "stern": prefixed("fit-6b7c9-q2wzx main "),
    "journal": prefixed("Mar  2 10:10:01 n1 fit.sh[77]: "),
    "CI": prefixed("build (3.12)\tTrain\t{t} "),
    "pdsh": prefixed("gpu-07: "),
    "a logger": prefixed("2026-03-02 10:10:01,{n:03} | WARNING | relay.py:40 - "),
    "pytest": prefixed("E       "),
    "Ray": prefixed("(Trainer pid=9, ip=10.0.0.2) "),
    "grep": prefixed("out/fit.log:{n}:"),
    "a counter and a clock": prefixed("#{n} {n}.25s >> "),
    "a form that no tool has": prefixed("<<fit/west/{t}>> ~ "),
    "Docker": records(lambda line, time: {"log": line + "\n", "stream": "stderr", "time": time}),
    "Loki": records(lambda line, time: {"labels": {"pod": "p"}, "line": line, "timestamp": time}),
    "journal's JSON": records(lambda line, _: {"MESSAGE": line, "_HOSTNAME": "n1"}),
    "a field of a new name": records(lambda line, time: {"at": time, "o": {"said": line}}),
    "logfmt": lambda lines: [f"level=info msg={json.dumps(line)}" for line in lines],
}
WHOLE = {
    "CloudWatch": document(lambda rows: {"events": [{"message": x} for x, _ in rows]}, indent=2),
    "newest first": document(
        lambda rows: [{"textPayload": x, "timestamp": t} for x, t in rows][::-1]
    ),
    "Loki's API": document(
        lambda rows: {"data": {"result": [{"stream": {}, "values": [[t, x] for x, t in rows]}]}}
    ),
    "notebook": document(
        lambda rows: {
            "cells": [{"outputs": [{"output_type": "stream", "text": [x + "\n" for x, _ in rows]}]}]
        }
    ),
    "CSV": as_csv,
    "one record": lambda lines: json.dumps({"level": "error", "message": "\n".join(lines)}),
    "a repr": lambda lines: "stderr was " + repr("\n".join(["", *lines])),
    "CRI in parts": in_parts,
    "two collectors": lambda x: LINE_BY_LINE["Docker"](LINE_BY_LINE["a logger"](x)),
    "mail": lambda lines: [
        piece for x in lines for piece in textwrap.wrap(x, 72, break_long_words=False)
    ],
}
FORMS = LINE_BY_LINE | WHOLE


@pytest.mark.parametrize("form", FORMS)
def test_the_first_cause_is_found_in_any_form(tmp_path, form):
    report = explain(tmp_path, FORMS[form](CRASH))
    assert answer(report, "KeyError: 'otter'") == ([2], "code", [])
    [finding] = report.findings
    assert (finding.waiting_ranks, finding.places[0].line) == ((0, 1), 31)


@pytest.mark.parametrize("form", ["Docker", "stern", "CloudWatch", "Loki's API"])
def test_in_the_middle_of_a_large_log(tmp_path, form):
    filler = ["a line of no interest, which is as long as many are " * 4] * 15_000
    report = explain(tmp_path, FORMS[form]([*filler, *CRASH, *filler]))
    assert answer(report, "KeyError") == ([2], "code", [])


def test_a_collectors_labels_tell_writers_apart(tmp_path):
    lines = ([x.partition(" ")[2] for x in each] for each in (raises(0, "KeyError: 1"), loses(0)))
    mixed = [
        f"{pod} | {x}"
        for pair in zip(*lines, strict=False)
        for pod, x in zip("ab", pair, strict=True)
    ]
    [finding] = explain(tmp_path, [line.replace(" |", "pod7 ::", 1) for line in mixed]).findings
    assert ("KeyError" in finding.headline, finding.places[0].function) == (True, "collate")


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("2026/03/02 10:00:01", "2026-03-02 10:00:01"),
        ("[Mon Mar  2 10:00:01 2026]", "2026-03-02 10:00:01"),
        ("02/MAR/2026:10:00:01", "2026-03-02 10:00:01"),
        ("3/02/2026 1:00:01 PM", "2026-03-02 13:00:01"),
        ("[E302 10:00:01.1 x.cpp:1]", "03-02 10:00:01"),
        ("took 10:00:01", ""),
        ("2026-19-45 10:00:01", ""),
    ],
)
def test_times(text, time):
    assert time_in(text) == time


CAUSES = ["KeyError: 'otter'", "OSError: [Errno 28] No space left on device", "odd.Trouble: no"]


@settings(max_examples=250)
@given(st.data())
def test_no_mess_moves_the_blame_to_another_rank(tmp_path_factory, data):
    draw = data.draw
    size = draw(st.integers(2, 4))
    culprit, *victims = draw(st.permutations(range(size)))
    ways = st.sampled_from([loses, times_out])
    writers = [raises(culprit, draw(st.sampled_from(CAUSES))), *(draw(ways)(r) for r in victims)]
    lines, random = steps(), draw(st.randoms(use_true_random=False))
    while writers := [each for each in writers if each]:
        lines += [(writer := random.choice(writers)).pop(0) for _ in range(1)]
        lines += [writer.pop(0) for _ in range(random.randint(0, len(writer)))]
    lines += torchrun_says(dict.fromkeys(draw(st.permutations(range(size))), 1))
    for form in draw(st.lists(st.sampled_from(list(LINE_BY_LINE)), max_size=2, unique=True)):
        lines = LINE_BY_LINE[form](lines)
    text = "\n".join(lines)
    start, end = (random.choice([edge, random.randint(0, len(text))]) for edge in (0, len(text)))
    try:
        report = explain(tmp_path_factory.mktemp("log"), text[start:end])
    except rankle.RankleError:
        return
    assert {r for each in report.findings for r in each.culprit_ranks} <= {culprit}
