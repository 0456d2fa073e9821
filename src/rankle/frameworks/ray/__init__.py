"""Ray, whose actors can be ranks."""

from rankle.knowledge.framework import Framework, Scheduler, site

WAITS_FOR_TASK = site("ray/_private/worker.py", "main_loop")

FRAMEWORK = Framework(
    schedulers=(Scheduler("ray", node_manager="raylet"),),
    actor_titles=("ray::",),
    service_libraries=(r"^_raylet\.",),
    calls_back=(r"^_raylet\.",),
)
