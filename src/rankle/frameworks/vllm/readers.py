"""vLLM's messages."""

from rankle.readers.messages import RANK, MessageReader, message


class VllmReader(MessageReader):
    messages = (
        message("vllm.no-block", "no available shared memory broadcast block", once=True),
        message(
            "vllm.died",
            "died unexpectedly, shutting",
            rf"Worker proc VllmWorker-(?P<member>{RANK}) died unexpectedly",
        ),
    )


TEXT_READERS = (VllmReader,)
LINE_PREFIXES = (
    # With pipeline or data parallelism in its name too, the number is not a global rank.
    r"\((?P<tag>(?:Worker_TP|VllmWorker (?:rank=|TP))(?P<rank>\d{1,5})(?:_EP\d+)? "
    r"pid=(?P<pid>\d{1,9}))\) ?",
    r"(?:DEBUG|INFO|WARNING|ERROR|CRITICAL) \d\d-\d\d [\d:.]{8,12} \[?[\w./-]+\.py:\d+\](?: |$)",
)
