"""Findings for the data races that ThreadSanitizer reported."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse

from rankle.analysis.findings import phrases
from rankle.analysis.findings.codes import Code, Section
from rankle.analysis.findings.fault import Fault, Note, Standing, Words
from rankle.analysis.job.index import Job
from rankle.analysis.operations.matcher import Matches
from rankle.frameworks import sanitizers
from rankle.model.events import Event
from rankle.model.report import Certainty, Place, Verdict
from rankle.model.threads import Frame
from rankle.model.wording import listed, name_ranks

DATA_RACE = Code(
    "data-race",
    Section.RACES,
    "ThreadSanitizer saw two accesses with no order between them.",
    "Guard both with one lock, or keep the object alive until its last user is done.",
    "A library built without the sanitizer may order them unseen.",
)
USE_AFTER_FREE = DATA_RACE.also("use-after-free")
DESTROYED_IN_USE = DATA_RACE.also("destroyed-in-use")
LOCK_ORDER_INVERSION = Code(
    "lock-order-inversion",
    Section.RACES,
    "Mutexes were taken in both orders.",
    "Take them in one order.",
    "Another lock may keep the two paths from ever meeting.",
)
SANITIZER_REPORT = Code(
    "sanitizer-report", Section.RACES, "Any other warning of the sanitizer's.", "Read its text."
)

_MOST_FINDINGS = 20
_GRAVITY = (USE_AFTER_FREE, DESTROYED_IN_USE, DATA_RACE, LOCK_ORDER_INVERSION)
_LIFETIME_ADVICE = (
    "stop and join the threads that use it before it is destroyed, or let them share its ownership"
)


@dataclass(frozen=True)
class _Access:
    action: str
    thread: str
    innermost: str
    frame: Frame | None
    """The first outside the runtime."""
    uninstrumented: str = ""
    """The library that made the access, if it is known to be built without the sanitizer."""
    in_openmp: bool = False

    @property
    def who(self) -> str:
        named = self.frame and self.frame.function != "??"
        return f"`{self.frame.function}`" if self.frame and named else "another thread"

    @property
    def spot(self) -> Hashable:
        """Ranks may have built one source in different folders."""
        if self.frame is None:
            return self.innermost
        return (self.frame.file or "").rpartition("/")[2], self.frame.line, self.frame.function

    @property
    def writes(self) -> bool:
        return "write" in self.action

    @property
    def destroys(self) -> str | None:
        caller = self.frame.function if self.frame else ""
        return sanitizers.destroyed_by(self.innermost, caller) if self.writes else None

    @property
    def use(self) -> str:
        return sanitizers.use_by(self.innermost) or ("writing" if self.writes else "reading")


def faults(job: Job, matches: Matches) -> Iterator[Fault | Note]:
    alike: dict[Hashable, list[Event]] = defaultdict(list)
    events = [event for event in job.snapshot.events if event.kind == "tsan.report"]
    told_in_full = {_problem(event) for event in events if "first_action" in event.fields}
    if noise := list(filter(_is_noise, events)):
        libraries = {each.uninstrumented for event in noise for each in _accesses(event)} - {""}
        yield Note(
            f"{sum(event.count for event in noise)} of ThreadSanitizer's reports were set aside: "
            f"it cannot see how uninstrumented code ({listed(sorted(libraries), 3)}) synchronises"
        )
    for event in filterfalse(_is_noise, events):
        # Whichever access comes second is reported first, so their order tells nothing.
        spots = frozenset(access.spot for access in _accesses(event))
        if spots or _problem(event) not in told_in_full:
            alike[_problem(event), spots].append(event)
    groups = _with_lost_stacks_merged(list(alike.values()))
    findings = [_finding(each) for each in groups if _problem(each[0]) != "thread leak"]
    if len(findings) < len(groups):
        yield Note("ThreadSanitizer saw a thread that was never joined, which is no race")
    findings.sort(key=lambda finding: (*_GRAVITY, finding.code).index(finding.code))
    findings.sort(key=lambda finding: finding.certainty is Certainty.POSSIBLE)
    yield from findings[:_MOST_FINDINGS]
    if more := len(findings[_MOST_FINDINGS:]):
        yield Note(f"ThreadSanitizer reported {more} more distinct problems")


def _is_noise(event: Event) -> bool:
    """Whether no access of a report is known to come from instrumented code."""
    accesses = [access for access in _accesses(event) if access.innermost]
    return bool(accesses) and all(access.uninstrumented for access in accesses)


def _with_lost_stacks_merged(groups: list[list[Event]]) -> list[list[Event]]:
    """The sanitizer forgets old stacks, so one rank may give both lines and another only one."""
    spots = [[each.spot for each in _accesses(group[0])] for group in groups]
    whole = {
        (_problem(group[0]), spot): group
        for group, its_spots in zip(groups, spots, strict=True)
        if all(its_spots)
        for spot in its_spots
    }
    kept = []
    for group, its_spots in zip(groups, spots, strict=True):
        known = None if all(its_spots) else next(filter(None, its_spots), None)
        if fuller := whole.get((_problem(group[0]), known)):
            fuller += group
        else:
            kept.append(group)
    return kept


def _problem(event: Event) -> str:
    return event.fields.get("problem", "")


def _accesses(event: Event) -> list[_Access]:
    found = []
    for side in ("first", "second"):
        action, thread, innermost, function, file, line = (
            event.fields.get(f"{side}_{name}", "")
            for name in ("action", "thread", "innermost", "function", "file", "line")
        )
        number = int(line[:9]) if line.isdecimal() else None
        source, uninstrumented, openmp = (
            event.fields.get(f"{side}_{name}", "")
            for name in ("source", "uninstrumented", "openmp")
        )
        frame = Frame(function, file or None, number, source=source or None) if function else None
        if action or innermost:
            found.append(_Access(action, thread, innermost, frame, uninstrumented, bool(openmp)))
    return found


def _finding(events: Sequence[Event]) -> Fault:
    event = events[0]
    accesses = sorted(_accesses(event), key=lambda each: (not each.destroys, not each.writes))
    code, headline, advice = _describe(_problem(event), accesses)
    ranks = tuple(sorted({each.rank for each in events if each.rank is not None}))
    facts = [_fact(access) for access in accesses if access.action]
    if location := event.fields.get("location"):
        facts.append(f"the location is {location}")
    count = sum(each.count for each in events)
    facts.append(
        f"ThreadSanitizer reported this `{_problem(event)}` "
        + ("once" if count == 1 else f"{count} times")
        + (f", on {name_ranks(ranks)}" if ranks else "")
        + " and in a process of unknown rank" * (bool(ranks) and None in {c.rank for c in events})
    )
    is_potential = code is LOCK_ORDER_INVERSION
    if is_potential:
        facts.append("both orders were seen; the report does not show that this run deadlocked")
    certainty = Certainty.LIKELY if is_potential else Certainty.PROVEN
    unseen = [each.uninstrumented for each in accesses if each.uninstrumented]
    unseen += ["the OpenMP runtime" for each in accesses if each.in_openmp]
    if unseen:
        certainty = Certainty.POSSIBLE
        facts.append(f"{unseen[0]} may order the two in a way that the sanitizer cannot see")
    frames = dict.fromkeys(access.frame for access in accesses if access.frame)
    first = min(ranks, default=None)
    places = [Place(first, f.file, f.line, f.function, None, f.source, ranks) for f in frames]
    fault = Fault(code, Verdict.FAILURE, Words(headline, advice, facts), ranks, places=places)
    return replace(fault, certainty=certainty, standing=Standing.SYMPTOM)


def _fact(access: _Access) -> str:
    action = "takes its second mutex" if access.action == "acquired" else f"{access.action}s"
    thread = "the main thread" if access.thread == "main thread" else access.thread
    fact = f"{thread} {action.replace('atomic ', 'atomically ')}"
    if not access.innermost:
        return f"{fact}; the report has no stack for that"
    if not access.frame or access.frame.function != access.innermost:
        fact += f" in `{access.innermost}`"
    return fact + phrases.at_frame(access.frame)


def _describe(problem: str, accesses: Sequence[_Access]) -> tuple[Code, str, str]:
    """The code, the headline and the advice."""
    inside = next((f" in {each.who}" for each in accesses if each.frame), "")
    one, other = (*accesses, None, None)[:2]
    if problem.startswith("lock-order-inversion"):
        headline = f"mutexes are taken in opposite orders{inside}"
        if one and other and one.frame and other.frame and one.who != other.who:
            headline += f" and in {other.who}"
        advice = "take these mutexes in one order everywhere, or together with `std::scoped_lock`"
        return LOCK_ORDER_INVERSION, f"{headline}, which can deadlock", advice
    if problem.startswith("heap-use-after-free"):
        headline = f"memory is used after it was freed{inside}"
        if one and other and other.frame:
            headline = f"{other.who} uses memory that {one.who} has freed"
        return USE_AFTER_FREE, headline, _LIFETIME_ADVICE
    if not problem.startswith("data race"):
        headline = f"ThreadSanitizer reports `{problem}`{inside}"
        return SANITIZER_REPORT, headline, "read the whole report, from the place shown here"
    advice = "guard both accesses with one mutex, or make the variable atomic"
    if not (one and other):
        return DATA_RACE, f"two threads race{inside}", advice
    who = one.who.replace("another thread", "one thread")
    if (what := one.destroys) and not other.destroys:
        verb = {"memory": "frees", "a file descriptor": "closes"}.get(what, "destroys")
        headline = f"{who} {verb} {what} that another thread is {other.use}"
        headline += f" in {other.who}" if other.frame else ""
        return DESTROYED_IN_USE, headline, _LIFETIME_ADVICE
    there = f" in {other.who}" if other.frame else ""
    headline = f"{who} writes memory that another thread is {other.use}{there}, with no ordering"
    return DATA_RACE, headline, advice
