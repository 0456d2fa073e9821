"""JAX, whose processes are ranks."""

from rankle.knowledge.framework import Framework, Symptom

FRAMEWORK = Framework(
    symptoms=(
        (Symptom.TIMED_OUT, r"DEADLINE_EXCEEDED: Barrier timed out"),
        (Symptom.PEER_LOST, r"JAX distributed service detected fatal errors"),
        (Symptom.PEER_LOST, r"tasks are unhealthy \(stopped sending heartbeats\)"),
    ),
)
