"""A cycle that the GIL closes: its holder waits for a GPU, and stops a thread that must run."""

from rankle.analysis.findings import phrases
from rankle.analysis.findings.fault import Fault, Words
from rankle.analysis.graph.roots import Root
from rankle.analysis.rules.cycles import GIL_DEADLOCK
from rankle.model.report import Certainty, Verdict
from rankle.model.threads import Gil, WaitKind


def name_root(root: Root) -> Fault | None:
    holders = (a for a in root.actors if a.waits_for_device and a.thread.gil is Gil.HOLDS)
    for holder in holders if root.is_cycle else ():
        for other in root.job.actors_of(holder.process):
            if other.wait_kind is WaitKind.GIL and other.thread.python and not other.idle:
                headline = (
                    f"{phrases.name(holder)} holds the GIL while it waits for its GPU, so "
                    f"{phrases.thread_name(other)} cannot make the call that a peer needs first"
                )
                advice = "release the GIL around every CUDA call that can block"
                words = Words(headline, advice, ["that this thread is the one to call is inferred"])
                culprits = [rank for rank in root.ranks if rank == holder.rank]
                return Fault(
                    *(GIL_DEADLOCK, Verdict.DEADLOCK, words, culprits),
                    certainty=Certainty.LIKELY,
                    spots=[holder.spot],
                )
    return None
