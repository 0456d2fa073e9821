"""The one place where faults meet: which are reported, and in what order."""

from collections.abc import Iterable
from dataclasses import replace

from rankle.analysis.findings.fault import Fault, Standing
from rankle.model.report import Certainty


def arrange(found: Iterable[Fault]) -> list[Fault]:
    """Those of one standing keep their order."""
    faults = list(found)
    for cause in [each for each in faults if each.explains]:
        if cause in faults and (explains := cause.explains):
            faults = [each for each in faults if each is cause or not explains(each)]
    faults.sort(key=lambda fault: fault.standing)
    if any(each.standing in (Standing.STATED, Standing.SYMPTOM) for each in faults):
        faults = [each for each in faults if each.standing is not Standing.VICTIM]
    if faults and faults[0].standing is Standing.STATED:
        faults = _without_echoes(faults)
    # Once there is a cause, a rank that merely runs or sleeps is not worth a finding.
    return [
        each
        for each in faults
        if each.verdict is faults[0].verdict
        or each.certainty is not Certainty.POSSIBLE
        or each.standing is Standing.WARNING
    ]


def _without_echoes(faults: list[Fault]) -> list[Fault]:
    """The rank that reports a disagreement is no more to blame for having raised it."""
    first, *rest = faults
    if echo := next((each for each in rest if each.restates_event), None):
        words = replace(first.words, consequences=echo.words.consequences)
        first = replace(first, words=words, places=first.places or echo.places)
    return [first, *(each for each in rest if not each.restates_event)]
