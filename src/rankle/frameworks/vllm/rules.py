"""What vLLM's messages mean."""

from rankle.analysis.rules.messages import Messages

MESSAGES = Messages(
    dismissed={
        "vllm.no-block": "`No available shared memory broadcast block` only says that a "
        "worker is slow or idle; it is not a lack of shared memory",
    }
)
