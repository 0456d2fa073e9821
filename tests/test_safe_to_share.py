"""Planted secrets reach no file, and planted markup stays text in every output."""

import gzip
import re

import pytest
from browser import chromium, opened
from builders import job
from hypothesis import given
from hypothesis import strategies as st
from jobs import python, run_rankle, watched
from markdown_it import MarkdownIt

from rankle.analysis.pictures import pictures_of
from rankle.model.report import Certainty, Finding, Place, Report, Verdict
from rankle.render.markdown import to_markdown
from rankle.watch.incidents import write_incident
from rankle.watch.process.relay import TAIL_BYTES

SECRETS = ("Qm7-shapeless-one", "Zx9-shapeless-two", "Kw3-shapeless-three", "hunter2hunter2")
VARIABLES = {"DATA_TOKEN": SECRETS[0], "DB": f"postgres://ann:{SECRETS[2]}@db/x"}
OUTPUTS = ("--html", "out.html", "--markdown", "out.md", "--save", "out.rankle", "--stacks")
OWN_TAGS = {"h2", "h3", "p", "ul", "ol", "li", "strong", "code", "pre", "table", "thead", "tbody"}
OWN_TAGS |= {"tr", "th", "td"}


def tags_in(markdown):
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)
    return set(re.findall(r"</?(\w+|!)", html))


def check_outputs(folder, terminal):
    files = [*folder.glob("out.*"), *folder.glob("rankle-incidents/*/*"), folder / "report.json"]
    contents = [path.read_bytes() for path in files]
    texts = [(gzip.decompress(c) if c[:2] == b"\x1f\x8b" else c).decode() for c in contents]
    for name, text in zip([*files, "the terminal"], [*texts, terminal], strict=True):
        assert not [secret for secret in SECRETS if secret in text], name
    for text in (terminal, (folder / "out.md").read_text(), (folder / "out.html").read_text()):
        assert "onerror" in text
        assert not {"\x1b", "\u202e"} & set(text)
    assert not re.search(r"^# title", terminal, re.MULTILINE)
    assert tags_in((folder / "out.md").read_text()) <= OWN_TAGS
    with chromium() as browser, opened(browser, folder / "out.html") as page:
        assert page.locator("img, #planted, a:not(nav a)").count() == 0
        assert page.locator("script").count() == 1
        assert "<img src=x onerror=alert(1)>" in page.text_content("main")


def test_attach(start):
    hung = start(python("indiscreet", "--token", SECRETS[1]), environment=VARIABLES)
    hung.wait_ready()
    hung.settle("lock-order", patient=False)
    result = run_rankle("attach", hung.pid, "--json", "report.json", *OUTPUTS, cwd=hung.folder)
    check_outputs(hung.folder, result.stdout + result.stderr)


@pytest.mark.parametrize("how", ["hang", "raise"])
def test_run(start, how):
    command = watched(python("indiscreet", how, "--token", SECRETS[1]), *OUTPUTS)
    failed = start(command, environment=VARIABLES)
    failed.finish()
    [incident] = failed.incidents()
    check_outputs(failed.folder, (incident / "report.txt").read_text())


@pytest.mark.real
def test_explain(tmp_path):
    (tmp_path / "job.log").write_text(f"""Process 7: python t.py --token {SECRETS[1]}
Python v3.11.7 (/usr/bin/python3)

Thread 7 (idle): "api_key={SECRETS[0]} <img src=x onerror=alert(1)>"
    wait (https://ann:{SECRETS[2]}@host/<b id=planted>.py:3)
Traceback (most recent call last):
  File "t.py", line 1, in <module>
    login(password="{SECRETS[3]}")
OSError: https://ann:{SECRETS[2]}@host/ <img src=x onerror=alert(1)>\u202e
""")
    result = run_rankle("explain", "job.log", "--json", "report.json", *OUTPUTS, cwd=tmp_path)
    check_outputs(tmp_path, result.stdout + result.stderr)


CARELESS = ("Sr4-in-the-source", "Pr6-only-printed", "Ls8-in-a-list", "Fl2-in-a-flag")


@pytest.mark.real
@pytest.mark.parametrize("command", [["run"], ["hunt", "--runs", "1"]])
def test_secret_that_one_text_gives_away_is_masked_in_all(tmp_path, command):
    script = python("careless", "--db-pass", CARELESS[3])
    result = run_rankle(*command, "--json", "out.json", *OUTPUTS, "--", *script, cwd=tmp_path)
    assert result.returncode == 1
    # The job's own output is passed on as it is.
    _, found, report = (result.stdout + result.stderr).partition("failure: ")
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert found
    assert "output.log" in [path.name for path in files]
    for name, data in [("terminal", report.encode()), *((f, f.read_bytes()) for f in files)]:
        text = (gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data).decode()
        assert not [secret for secret in CARELESS if secret in text], name


def test_tail_that_begins_inside_a_secret(tmp_path):
    tail = b"f-of-a-secret' --lr 3\n".ljust(TAIL_BYTES, b"\n")
    report = Report(1, Verdict.FAILURE, "failed")
    write_incident(tmp_path, job(size=1), report, [b"first\n", tail])
    assert (tmp_path / "output.log").read_text().strip() == "first"


PIECES = [*"`*_[]()<>!#|~\\\n\t-+=&: 1.", "```", "<b>", "http://x", "word", "    ", "<!--"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_only_text_in_markdown(text):
    place = Place(0, text, 1, text, text, text)
    finding = Finding(
        "crash", text, Certainty.PROVEN, (0,), (), (place,), (text,), text, False, (text,)
    )
    report = Report(1, Verdict.FAILURE, text, (finding,), notes=(text,))
    markdown = to_markdown(report, pictures_of(job(size=1), report)).decode()
    assert tags_in(markdown) <= OWN_TAGS - {"ol"}
