"""Gloo, PyTorch's backend for CPUs."""

import re

from rankle.knowledge.framework import Framework, Symptom, any_named
from rankle.model.threads import Call, CallKind, Thread

_WORKER = re.compile(r"c10d::ProcessGroupGloo::runLoop")
_WAITS = re.compile(r"gloo::transport::\w+::\w*Buffer::wait|c10d::\w*Work::wait")


def call_of(thread: Thread) -> Call | None:
    if any_named(thread.native, _WORKER) and any_named(thread.native, _WAITS):
        return Call(CallKind.PENDING, "wait")
    return None


FRAMEWORK = Framework(
    native_rests=(r"^gloo::transport::\w+::(Loop::run|Device::loop)", _WORKER.pattern),
    transports=(r"^gloo::transport::\w+::(Loop::run|Device::loop)", _WORKER.pattern),
    call_of=call_of,
    symptoms=(
        (Symptom.TIMED_OUT, r"Timed out waiting \d+ms for \w+ operation"),
        (Symptom.TIMED_OUT, r"Application timeout caused pair closure"),
        (
            Symptom.PEER_LOST,
            r"(?:gloo|Read error|writev) ?.{0,200}?(Connection reset by peer|Broken pipe)",
        ),
        (Symptom.PEER_LOST, r"Connection closed by peer|Socket (?:unexpectedly )?closed"),
    ),
    agreed_settings=("GLOO_DEVICE_TRANSPORT", "TORCH_GLOO_LAZY_INIT"),
    local_settings=("GLOO_SOCKET_IFNAME",),
)
