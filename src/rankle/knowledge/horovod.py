"""Horovod. One background thread in each rank does all its communication."""

import re

from rankle.knowledge.framework import Framework, RankVariables, Symptom, any_named
from rankle.model.threads import Call, CallKind, Thread

_BACKGROUND = re.compile(r"horovod::common::.{0,40}(BackgroundThreadLoop|RunLoopOnce|Controller::)")
_EXCHANGES = re.compile(r"gloo::transport::\w+::\w*Buffer::wait|^P?MPI_")


def call_of(thread: Thread) -> Call | None:
    # The loops of all ranks go through the same rounds, so which call of a round is no matter.
    if any_named(thread.native, _BACKGROUND) and any_named(thread.native, _EXCHANGES):
        polls = any(frame.function.startswith(("MPI_", "PMPI_")) for frame in thread.native)
        return Call(CallKind.COLLECTIVE, "Horovod's background loop", polls=polls)
    return None


FRAMEWORK = Framework(
    native_rests=(r"^horovod::common::.{0,40}(RunLoopOnce|BackgroundThreadLoop)|^RunLoopOnce$",),
    call_of=call_of,
    symptoms=(
        (Symptom.PEER_LOST, r"Horovod has been shut down"),
        (Symptom.TOLD_TO_STOP, r"Horovod detected that one or more processes exited"),
    ),
    launchers=(r"horovodrun",),
    rank_variables=(RankVariables("HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_SIZE"),),
    agreed_settings=("HOROVOD_FUSION_THRESHOLD", "HOROVOD_CACHE_CAPACITY"),
)
