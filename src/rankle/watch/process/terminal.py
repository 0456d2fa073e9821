"""The terminal is the job's own. This makes Rankle's processes keep in step with it.

A shell watches the wrapper alone. So the wrapper stops when the job has, and not when it is itself
told to: a job may ignore Ctrl-Z, put the screen in order first, or suspend only itself.
"""

import contextlib
import os
import signal
import termios
from collections.abc import Callable

SUSPENDING = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
SUSPEND_YOURSELF = signal.SIGRTMAX
"""From the watcher to the wrapper. Unlike SIGTSTP, it cannot merge with one from the terminal."""


def _in_foreground(descriptor: int) -> bool:
    try:
        return os.tcgetpgrp(descriptor) == os.getpgrp()
    except OSError:
        return False


def is_suspension(number: int) -> bool:
    """Whether a job that this signal stopped has a shell waiting to take over."""
    if number in SUSPENDING:
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return _in_foreground(terminal.fileno())
    except OSError:
        return False


def keep_modes() -> Callable[[], None]:
    """Returns what puts them back, for a job that is given no chance to."""
    modes = {fd: termios.tcgetattr(fd) for fd in (1, 2) if _in_foreground(fd)}

    def restore() -> None:
        for descriptor in filter(_in_foreground, modes):
            with contextlib.suppress(termios.error):
                termios.tcsetattr(descriptor, termios.TCSANOW, modes[descriptor])

    return restore
