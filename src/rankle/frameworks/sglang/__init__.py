"""SGLang, whose schedulers are ranks."""

from rankle.knowledge.framework import Framework, Symptom

FRAMEWORK = Framework(
    symptoms=(
        (Symptom.PEER_LOST, r"Received sigquit from a child|scheduler (?:is dead|died during)"),
    )
)
