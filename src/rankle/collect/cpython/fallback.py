"""Python frames from pystack, for interpreters whose layout Rankle does not know."""

from rankle.model.threads import Frame


def python_stacks(pid: int) -> dict[int, tuple[Frame, ...]]:
    """By thread id, innermost first. Empty if pystack does not know the layout either."""
    from pystack.engine import get_process_threads
    from pystack.errors import PystackError

    try:
        # Its way of stopping a process is a signal, which would outlast Rankle if we were killed.
        threads = list(get_process_threads(pid, stop_process=False))
    except (PystackError, RuntimeError, OSError, ValueError):
        return {}
    return {
        thread.tid: tuple(
            Frame(frame.code.scope, frame.code.filename, frame.code.location.lineno)
            for frame in reversed(list(thread.frames))
        )
        for thread in threads
    }
