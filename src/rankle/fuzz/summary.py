"""The report of a search, and the folder of each of its failures."""

from msgspec.structs import asdict, replace

from rankle.fuzz.reproducers import Found, launch_command, write_script
from rankle.fuzz.search import Search
from rankle.fuzz.worker import serve
from rankle.model.report import SCHEMA_VERSION, Verdict
from rankle.model.searches import FuzzFinding, FuzzReport, Skipped
from rankle.model.snapshot import Gap
from rankle.storage.files import remove_empty
from rankle.watch.detect.hangs import Diagnosis, diagnosis_of
from rankle.watch.incidents import write_incident


def summarise(search: Search) -> FuzzReport:
    """Raises `RankleError`."""
    backend = search.backend
    found = sorted(search.found.values(), key=_order)
    findings = tuple(_finding(each, search) for each in found)
    subject = f"{backend.name} ({backend.module} {backend.facts['version']})"
    passed = f"{search.programs:,} programs of {search.operations:,} operations passed"
    passed += f" on {backend.ranks} ranks of {subject}, with seed {search.seed}"
    if findings:
        verdict, summary = findings[0].verdict, findings[0].headline
    elif search.programs:
        verdict, summary = Verdict.HEALTHY, passed
    else:
        verdict, summary = Verdict.INCONCLUSIVE, f"no program was run on {subject}"
    gaps = []
    if search.ended_early:
        gaps = [Gap("the rest of the search", search.ended_early, "mend that, and search again")]
    elif not (search.programs or findings):
        gaps = [Gap("the search", "it ended before its first program", "give it more --seconds")]
    return FuzzReport(
        schema=SCHEMA_VERSION,
        verdict=verdict,
        summary=summary,
        findings=findings,
        gaps=tuple(gaps),
        notes=(passed,) if findings else (),
        backend=backend.name,
        version=backend.facts["version"],
        seed=search.seed,
        programs=search.programs,
        operations_run=search.operations,
        programs_per_second=round(search.programs / search.seconds, 1) if search.programs else None,
        skipped=tuple(Skipped(str(pattern), why) for pattern, why in search.skipped.items()),
        folder=str(search.folder) if findings else None,
    )


def _order(found: Found) -> tuple[int, ...]:
    """A crash that a short script repeats is worth more than a hang that came once."""
    failures, length = found.tally.failures, len(found.program.operations)
    return not failures, not found.is_reduced, found.is_elusive, -failures, length


def _diagnosis(found: Found) -> Diagnosis:
    own, script = found.failure.diagnosis, found.diagnosis
    if script is None:
        # The ranks' own loop is no place to look.
        places = tuple(p for p in own.report.findings[0].places if p.function != serve.__name__)
        finding = replace(own.report.findings[0], places=places)
        return Diagnosis(own.snapshot, replace(own.report, findings=(finding,)))
    if not (found.failure.is_wrong_result or found.failure.error):
        return script
    # To the watcher, a wrong result is only a failed assertion. It does know the script's line.
    return diagnosis_of(replace(script.snapshot, events=own.snapshot.events))


def _finding(found: Found, search: Search) -> FuzzFinding:
    diagnosis = _diagnosis(found)
    with search.keeping:
        write_script(found, search.backend)
    with search.keeping:
        write_incident(found.folder, diagnosis.snapshot, diagnosis.report, found.output)
    remove_empty([found.folder])
    return FuzzFinding(
        **asdict(diagnosis.report.findings[0]),
        verdict=diagnosis.report.verdict,
        signature=found.failure.signature,
        count=found.count,
        folder=str(found.folder),
        reproducer=str(found.script),
        operations=tuple(map(str, found.program.operations)),
        reduced=found.is_reduced,
        launch=launch_command(search.backend, found.script),
        reproducer_rate=found.tally.rate if found.tally.runs else None,
    )
