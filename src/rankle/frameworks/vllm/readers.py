"""vLLM's messages."""

from rankle.readers.messages import MessageReader, message


class VllmReader(MessageReader):
    messages = (message("vllm.no-block", "no available shared memory broadcast block", once=True),)


TEXT_READERS = (VllmReader,)
