"""Jobs that look stuck for a while, and then finish. Those named rank_* have two ranks."""

from pathlib import Path

from case import PYTHON, Case
from jobs import python, torchrun

_WAYS_OUT = {
    "lock_backs_off": ("timer", "has a time-out that the job may catch"),
    "socket_gives_up": ("timer", "has a time-out that the job may catch"),
    "alarm_breaks_lock": ("signal", "prepared for SIGALRM"),
    "handler_opens_gate": ("signal", "prepared for SIGUSR2"),
    "until_ctrl_c": ("signal", "prepared for SIGINT"),
    "lease_expires": ("thread", "in `reap`"),
    "late_drain": ("thread", "in `later`"),
    "watchdog_exits": ("thread", "in `watchdog`"),
    "daemons_deadlocked": ("thread", "rank 0 can still run"),
    "callback_opens_gate": ("thread", "child process"),
    "timer_kills_child": ("timer", "has a time-out"),
    "parent_gives_up": ("supervisor", "may end it and go on"),
    "script_retries": ("supervisor", "may end it and go on"),
    "log_handler_breaks_cycle": ("thread", "in `heartbeat`"),
    "flock_freed_by_keeper": ("thread", "in `keeper`"),
    "named_lock_posted": ("unwatched", "not every way out"),
    "child_sets_alarm": ("signal", "prepared for SIGALRM"),
    "child_arms_faulthandler": ("timer", "has a time-out"),
    "spin_on_clock": ("unwatched", "spins for cannot be read"),
}
_ON_EVERY_PYTHON = ("handler_opens_gate", "lease_expires", "callback_opens_gate")
_IN_CI = ("rank_serves_requests", "rank_probe_times_out", "script_retries")


def _case(name, source):
    launch = torchrun if name.startswith("rank_") else python
    return Case(
        name,
        launch(name, interpreter=PYTHON),
        "healthy",
        looks_stuck=True,
        way_out=_WAYS_OUT.get(name),
        beside=python(name, "outside") if "from_outside" in source else (),
        on_every_python=name in _ON_EVERY_PYTHON,
        in_ci=name in _IN_CI,
    )


_FILES = sorted(Path(__file__).parent.glob("*.py"))
CASES = [_case(f.stem, f.read_text()) for f in _FILES if f.stem not in ("cases", "stage")]
