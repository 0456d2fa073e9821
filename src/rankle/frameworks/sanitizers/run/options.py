"""TSAN_OPTIONS: the user's, and what Rankle puts around them."""

import re
from pathlib import Path

_DEFAULTS = (
    # A data loader's workers are forks that start threads.
    "die_after_fork=0",
    # Crashes are for faulthandler and for Rankle's own handler.
    *(f"handle_{name}=0" for name in ("segv", "sigbus", "sigfpe", "sigill", "abort")),
    # Daemon threads and faulthandler would be reported in every job.
    *("report_thread_leaks=0", "report_signal_unsafe=0"),
    # The default, a second, would be added to every child process.
    "atexit_sleep_ms=200",
    "allocator_may_return_null=1",
)
_KEEP_EXIT_STATUS = ("exitcode=0", "abort_on_error=1")
"""A launcher ends all ranks when one exits with 66. But the runtime's fatal errors use the same
status, and must not look like success."""
_READABLE_REPORTS = (
    'stack_trace_format="    #%n %f %S (%m+%o)"',
    *("color=never", "strip_path_prefix=''", "log_exe_name=0"),
)
_OWN_LOG_PATH = re.compile(r"""(?:^|[\s:,])log_path=(?:"([^"]*)"|'([^']*)'|([^\s:,]+))""")
_OWN_ENDING = re.compile(r"(^|[\s:,])(exitcode=|halt_on_error=(1|true|yes))")


def option_variables(own: str, folder: Path) -> dict[str, str]:
    """Of two values the later counts, so the user's go between ours."""
    ending = () if _OWN_ENDING.search(own) else _KEEP_EXIT_STATUS
    defaults = " ".join([*_DEFAULTS, *ending])
    required = " ".join([*_READABLE_REPORTS, f'log_path="{folder}/report"'])
    return {
        "TSAN_OPTIONS": " ".join(filter(None, [defaults, own, required])),
        "RANKLE_SANITIZER_DEFAULTS": defaults,
        "RANKLE_SANITIZER_REQUIRED": required,
    }


def log_path_in(own: str) -> str | None:
    paths = _OWN_LOG_PATH.findall(own)
    return "".join(paths[-1]) if paths else None
