"""Ray, whose actors can be ranks."""

from rankle.knowledge.framework import Framework, site

NODE_MANAGER = "raylet"
ACTOR_TITLE = "ray::"
"""A worker's command line begins with this, and goes on with its class and its method."""
WAITS_FOR_TASK = site("ray/_private/worker.py", "main_loop")

FRAMEWORK = Framework(service_libraries=(r"^_raylet\.",), calls_back=(r"^_raylet\.",))
