"""What vLLM's messages mean."""

from rankle.analysis.findings.fault import Words
from rankle.analysis.rules.messages import Log, Messages, Weight, number
from rankle.analysis.rules.outside import process_lost


def _workers(log: Log) -> None:
    for event in log["vllm.died"][:1]:
        rank = number(event, "member") or 0
        advice = (
            "look for a signal or the OOM killer in `dmesg`; PYTHONFAULTHANDLER=1 shows a crash"
        )
        words = Words(f"vLLM's worker {rank} died, and nothing here says why", advice)
        process_lost(log, [event], words, {rank})


MESSAGES = Messages(
    rules=((Weight.LOST, _workers),),
    dismissed={
        "vllm.no-block": "`No available shared memory broadcast block` only says that a "
        "worker is slow or idle; it is not a lack of shared memory",
    },
)
