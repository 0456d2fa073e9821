"""The output of `kubectl describe`, `get pods` and `get events`, as text, YAML or JSON."""

import re

from rankle.readers.evidence import Evidence, Origin
from rankle.readers.reader import Line, TextReader

_NAME = r"[a-z0-9][a-z0-9.-]{0,200}"
_REASONS = (
    *("OOMKilled", "Evicted", "Preempted", "PreemptionByScheduler", "DeadlineExceeded"),
    *("NodeLost", "NodeNotReady", "NodeShutdown", "TaintManagerEviction"),
    *("DeletionByTaintManager", "TerminationByKubelet", "EvictionByEvictionAPI"),
)
_REASON = re.compile(
    rf"(?:^\s*\"?[Rr]eason\"?: +\"?|\b(?:Warning|Normal) +|^(?:\S+ +)?(?P<pod>{_NAME}) +\d+/\d+ +)"
    rf"(?P<reason>{'|'.join(_REASONS)})\b(?: +(?P<kind>pod|node)/(?P<object>{_NAME}))?"
)
_WIDE = re.compile(rf" \d+(?:\.\d+){{3}} +({_NAME})")
_POD = re.compile(rf"(?:Name: +|\s{{2,8}}\"?name\"?: \"?)({_NAME})\"?,?$")
_NODE = re.compile(rf"(?:Node: +|\s+\"?nodeName\"?: \"?)({_NAME})")
_SHORTAGE = re.compile(r"was low on resource: \[?([\w-]+)|(ephemeral) local storage usage exceeds")
_LIMIT = re.compile(r"\s+\"?memory\"?: +\"?(\d{1,12}[A-Za-z]{0,2})")
_LINES_OF_A_STATUS = 24


class StatusReader(TextReader):
    triggers = (*(each.lower() for each in _REASONS), "was low on resource", "local storage usage")
    faint_triggers = ("node: ",)

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._in_limits = False

    def read(self, line: Line) -> int:
        origin = Origin(line.origin.source, tag="Kubernetes")
        if shortage := _SHORTAGE.search(line.raw):
            self._add("kubernetes.shortage", origin, line, of=shortage[1] or shortage[2])
        if line.raw.startswith("Node: ") and (node := _NODE.match(line.raw)):
            if pod := _above(line, _POD, "Name:"):
                self.evidence.add_place(Origin(origin.source, host=pod), node=node[1])
        elif self._in_limits and (limit := _LIMIT.match(line.raw)):
            self._add("kubernetes.limit", origin, line, memory=limit[1])
            self._in_limits = False
        elif found := _REASON.search(line.raw):
            named = {found["kind"]: found["object"]}
            is_row = bool(found["pod"] or found["kind"])
            pod = found["pod"] or named.get("pod") or (None if is_row else _pod_above(line))
            wide = _WIDE.search(line.raw) if found["pod"] else None
            host = named.get("node") or (
                wide[1] if wide else None if is_row else _above(line, _NODE)
            )
            if pod and host:
                self.evidence.add_place(Origin(origin.source, host=pod), node=host)
            self._add("kubernetes.ended", origin, line, name=found["reason"], pod=pod, node=host)
            return _LINES_OF_A_STATUS
        self._in_limits |= line.raw.strip() == "Limits:"
        return 0

    def _add(self, kind: str, origin: Origin, line: Line, **fields: str | None) -> None:
        text = " ".join(line.raw.split())
        self.evidence.add_event(kind, origin, line.number, text, afterwards="yes", **fields)


def _above(line: Line, shape: re.Pattern[str], start: str = "") -> str | None:
    found = (shape.match(each) for each in line.before() if each.startswith(start))
    return next((each[1] for each in found if each), None)


def _pod_above(line: Line) -> str | None:
    return _above(line, _POD, "Name:") or _above(line, _POD, "  name:")


TEXT_READERS = (StatusReader,)
