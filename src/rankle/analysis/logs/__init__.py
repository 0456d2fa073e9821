"""Rules on the messages of NCCL, PyTorch, Gloo and Horovod."""

from rankle.analysis.findings.fault import Reading
from rankle.analysis.job.index import Job
from rankle.analysis.job.log import Log
from rankle.analysis.logs import remarks
from rankle.frameworks.horovod.rules import messages as horovod
from rankle.frameworks.nccl.rules import calls as nccl_calls
from rankle.frameworks.nccl.rules import ras
from rankle.frameworks.nccl.rules import warnings as nccl_faults
from rankle.frameworks.torch.rules import fingerprints as disagreements
from rankle.frameworks.torch.rules import other_timeouts, startup, timeouts

# Messages that state a fault come before those that show only its effects. A rule can see what
# the rules before it have found.
_RULES = (
    disagreements.fingerprints,
    disagreements.gloo_sizes,
    horovod.mismatches,
    nccl_faults.stated_faults,
    startup.addresses,
    nccl_calls.mismatched_calls,
    ras.silent_processes,
    nccl_faults.suspected_faults,
    startup.connections,
    startup.missing_ranks,
    other_timeouts.monitored_barrier,
    horovod.stalls,
    ras.lagging_ranks,
    timeouts.watchdog,
    other_timeouts.stuck_watchdog,
    startup.missing_unique_id,
    timeouts.gloo,
    nccl_faults.unlisted_errors,
    remarks.victims,
    startup.build_lock,
    nccl_calls.unfinished_init,
    nccl_calls.uneven_calls,
    remarks.red_herrings,
    remarks.differences,
    remarks.known_hangs,
    horovod.trace,
)


def read_logs(job: Job) -> Reading:
    log = Log(job)
    for rule in _RULES:
        rule(log)
    return log.reading
