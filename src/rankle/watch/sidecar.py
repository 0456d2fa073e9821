"""The watcher of a pytest process, which is its parent. `pytest_plugin.py` is the other end.

Each line of standard input names a test that starts, or says that a part of it has ended. The
answer to the latter is one line: a JSON list of the diagnoses made since.
"""

import json
import os
import signal
import sys
import time

from rankle.model.report import Verdict
from rankle.output import complain
from rankle.watch.detect.hangs import Diagnosis, Patience, diagnosis_of, identity
from rankle.watch.detect.monitor import Monitor
from rankle.watch.incidents import keep_incident, report_text
from rankle.watch.process.ending import end_descendants
from rankle.watch.process.library import Listener
from rankle.watch.process.messages import INTERRUPT

_RESPONSE_SECONDS = 3.0


class Sidecar:
    def __init__(self, folder: str) -> None:
        self._folder, self._pytest = folder, os.getppid()
        self._listener = Listener()
        patience = Patience(test_runner=self._pytest)
        self._monitor = Monitor(self._pytest, self._listener, patience, self._on_crash)
        self._test = "no test"
        self._older: set[int] = set()
        self._diagnoses: dict[object, tuple[bool, str]] = {}
        self._answer_by: float | None = None

    def run(self) -> None:
        print(self._listener.address, flush=True)
        unread, inputs = b"", [0]
        while self._pytest in self._monitor.tracker.alive:
            if self._monitor.wait(inputs):
                data = os.read(0, 65536)
                inputs = inputs if data else []
                *lines, unread = (unread + data).split(b"\n")
                for line in lines:
                    self._on_request(json.loads(line))
            for diagnosis in self._monitor.diagnoses():
                self._note(diagnosis)
                if diagnosis.should_end and self._answer_by is None:
                    self._break_deadlock()
            if self._answer_by and time.monotonic() > self._answer_by:
                self._print_all("pytest cannot go on, and is being ended")
                end_descendants(self._pytest)
                os.kill(self._pytest, signal.SIGKILL)
                return

    def _on_request(self, request: dict[str, str]) -> None:
        if "test" in request:
            self._test, self._diagnoses = request["test"], {}
            self._monitor.tracker.discover(time.monotonic())
            self._older = set(self._monitor.tracker.alive)
            return
        ended_by_us, self._answer_by = self._answer_by is not None, None
        self._monitor.catch_up()
        # A test may expect its ranks to fail.
        failure = self._monitor.deaths.take()
        if failure and request["outcome"] == "failed" and not ended_by_us:
            self._note(diagnosis_of(failure))
        for mismatch in self._monitor.comparer.mismatches(final=True):
            self._note(diagnosis_of(mismatch))
        answers = [{"text": text, "fails": fails} for fails, text in self._diagnoses.values()]
        self._diagnoses = {}
        print(json.dumps(answers), flush=True)

    def _note(self, diagnosis: Diagnosis) -> None:
        key, report = identity(diagnosis.report), diagnosis.report
        worth_it = diagnosis.should_end or (report.verdict is Verdict.FAILURE and report.findings)
        if worth_it and key not in self._diagnoses:
            kept = keep_incident(self._folder, diagnosis.snapshot, report, None, {})
            # A deadlock or a silent mismatch fails a test. What else does is for the test to say.
            fails = not diagnosis.snapshot.has_endings
            self._diagnoses[key] = fails, f"{self._test}\n{report_text(report)}{kept}\n"

    def _break_deadlock(self) -> None:
        """Ends what this test started, and interrupts the test. That needs the GIL, so may fail."""
        os.kill(self._pytest, INTERRUPT)
        end_descendants(self._pytest, spare=self._older)
        self._answer_by = time.monotonic() + _RESPONSE_SECONDS

    def _on_crash(self, pid: int) -> None:
        """While it is held, since whoever reads pytest's output may stop when pytest does."""
        if pid == self._pytest and (failure := self._monitor.deaths.take_crash(pid)):
            self._note(diagnosis_of(failure))
            self._print_all("pytest itself has crashed")

    def _print_all(self, last_line: str) -> None:
        for _, text in self._diagnoses.values():
            print(f"\nrankle: {text}", end="", file=sys.stderr, flush=True)
        self._diagnoses = {}
        complain(last_line)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Sidecar(sys.argv[1]).run()
