"""Ray, whose actors can be ranks."""

from rankle.knowledge.framework import Framework, Scheduler, Symptom, site

WAITS_FOR_TASK = site("ray/_private/worker.py", "main_loop")

FRAMEWORK = Framework(
    schedulers=(Scheduler("ray", node_manager="raylet"),),
    actor_titles=("ray::",),
    service_libraries=(r"^_raylet\.",),
    symptoms=(
        (Symptom.PEER_LOST, r"\b(?:ActorDied|RayActor|WorkerCrashed|NodeDied|OwnerDied)Error"),
        (Symptom.PEER_LOST, r"ActorUnavailableError|WorkerHealthCheckFailedError"),
        (Symptom.PEER_LOST, r"(?:was|were) killed due to the node running low on memory"),
        (Symptom.TIMED_OUT, r"\bGetTimeoutError"),
    ),
    calls_back=(r"^_raylet\.",),
)
