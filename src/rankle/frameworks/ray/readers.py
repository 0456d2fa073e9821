"""What Ray adds to its workers' output."""

from rankle.readers.messages import MessageReader, message


class RayReader(MessageReader):
    messages = (
        message("ray.folded", "x across cluster", r"repeated \d{1,9}x across cluster", once=True),
    )


TEXT_READERS = (RayReader,)
LINE_PREFIXES = (r"\((?P<tag>(?:[\w.]+ )?pid=\d+(?:, ip=[\w.:]+)?)\) ",)
