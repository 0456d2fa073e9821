"""Settings that vLLM refuses."""

from rankle.knowledge.errors import KnownError, Meaning
from rankle.model.report import Blame

ERRORS = (
    KnownError(
        "KV cache",
        (
            *("larger than the available kv cache", "that can be stored in kv cache"),
            *("no available memory for the cache blocks", "less than desired gpu memory"),
        ),
        Meaning(
            "has too little GPU memory for its settings",
            Blame.RESOURCES,
            "lower `--max-model-len`, change `--gpu-memory-utilization`, or use more GPUs; "
            "`nvidia-smi` shows whether another process holds memory",
        ),
    ),
)
