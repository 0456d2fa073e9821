"""Races that seldom strike by themselves, with what a hunt must find in each."""

from case import PYTHON, Case
from jobs import program


def _case(source, verdict, code, mention, *window):
    """A source in C++ is compiled before it is run."""
    command = [*[PYTHON] * source.endswith(".py"), program(source)]
    return Case(source, command, verdict, code, mentions=(mention,), window=window)


_THROWS = "failure", "uncaught-cpp-exception"
_RAISES = "failure", "uncaught-exception"
CASES = [
    _case("published_early.cpp", *_THROWS, "std::out_of_range", "submit"),
    _case("freed_at_shutdown.cpp", "failure", "crash", "SIGSEGV", "flush"),
    _case("lost_wakeup.cpp", "deadlock", "nobody-to-wake", "await_batch", "await_batch"),
    _case("inverted_locks.py", "deadlock", "lock-order", "opposite orders", "insert", "evict"),
    _case("check_then_act.py", *_RAISES, "2 connections", "connection_to"),
    _case("checkpoint_after_barrier.py", *_RAISES, "IndexError", "save_checkpoint"),
]
