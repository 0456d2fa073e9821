"""Why Kubernetes ended a pod."""

from rankle.analysis.findings.fault import Words
from rankle.analysis.rules.messages import Log, Messages, Weight, quote
from rankle.analysis.rules.outside import node_failed, out_of_memory, stopped
from rankle.model.events import Event
from rankle.model.report import Action, Blame


def _ended(log: Log, *reasons: str) -> list[Event]:
    return [each for each in log["kubernetes.ended"] if each.fields["name"] in reasons]


def _pod(events: list[Event]) -> str:
    name = next(filter(None, (each.fields.get("pod") for each in events)), None)
    return f"pod {name}" if name else "a pod"


def _nodes(log: Log) -> None:
    reasons = "NodeLost", "NodeNotReady", "TaintManagerEviction", "DeletionByTaintManager"
    if events := _ended(log, *reasons):
        hosts = {each.fields["node"] for each in events if "node" in each.fields}
        pods = {each.fields["pod"] for each in events if "pod" in each.fields}
        hosts = hosts or log.job.places.nodes_of(pods) - pods
        node_failed(log, events, hosts, f"Kubernetes has given up {_pod(events)}")


def _memory(log: Log) -> None:
    if events := _ended(log, "OOMKilled"):
        limit = next((f" of {each.fields['memory']}" for each in log["kubernetes.limit"]), "")
        why = f"{_pod(events)} reached its memory limit{limit} (OOMKilled)"
        ranks = log.job.places.ranks_on(events[0].fields.get("pod", "?"))
        words = Words(why, "raise the container's `limits.memory`, or use less")
        out_of_memory(log, events, words, ranks if len(ranks) == 1 else set())


def _stopped(log: Log) -> None:
    again = "run it again from its last checkpoint"
    evicted = _ended(log, "Evicted", "TerminationByKubelet", "EvictionByEvictionAPI")
    if short := log["kubernetes.shortage"]:
        what = short[0].fields["of"]
        headline = f"Kubernetes evicted {_pod(evicted)}: its node was low on {what}"
        words = Words(
            headline, f"request as much {what} as the pod uses, or use less", [quote(short)]
        )
        stopped(log, evicted or short, words, Blame.RESOURCES)
    elif events := _ended(log, "Preempted", "PreemptionByScheduler"):
        words = Words(f"Kubernetes preempted {_pod(events)}, for one of a higher priority", again)
        stopped(log, events, words, Blame.INFRASTRUCTURE, Action.RETRY)
    elif events := evicted or _ended(log, "NodeShutdown"):
        words = Words(f"Kubernetes evicted {_pod(events)} from its node", again)
        stopped(log, events, words, Blame.INFRASTRUCTURE, Action.RETRY)
    elif events := _ended(log, "DeadlineExceeded"):
        words = Words("Kubernetes ended the job at its deadline", "raise `activeDeadlineSeconds`")
        stopped(log, events, words, Blame.CONFIGURATION)


MESSAGES = Messages(
    rules=((Weight.MACHINE, _nodes), (Weight.MACHINE, _memory), (Weight.STOPPED, _stopped))
)
