"""vLLM, whose workers are ranks."""

from rankle.knowledge.framework import Framework, Symptom

FRAMEWORK = Framework(
    before=("ray",),
    symptoms=(
        (Symptom.TIMED_OUT, r"RPC call to \w+ timed out"),
        (
            Symptom.PEER_LOST,
            r"(?:Async|MQ)?EngineDeadError|Engine (?:process|loop) (?:failed|has died)",
        ),
        (Symptom.PEER_LOST, r"(?:Engine core|WorkerProc) initialization failed|Executor failed\."),
        (Symptom.PEER_LOST, r"Worker failed with error|^RuntimeError: cancelled$|^SystemExit"),
    ),
)
