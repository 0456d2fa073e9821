"""Each scenario that runs under torchrun, with its right diagnosis."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fault:
    script: str
    ranks: int
    verdict: str
    code: str
    culprits: tuple[int, ...]
    mentions: tuple[str, ...] = ()

    @property
    def waiting(self):
        return tuple(rank for rank in range(self.ranks) if rank not in self.culprits)

    def check(self, report):
        finding = report.findings[0]
        assert (report.verdict, finding.code) == (self.verdict, self.code), finding
        assert finding.culprit_ranks == self.culprits
        assert finding.waiting_ranks == self.waiting
        assert finding.places[0].source.endswith("# here"), finding.places
        for phrase in self.mentions:
            assert phrase in text_of(finding)


FAULTS = [
    Fault("extra_collective", 3, "deadlock", "collective-mismatch", (0,), ("barrier", "rank == 0")),
    Fault("different_operations", 3, "deadlock", "collective-mismatch", (2,), ("broadcast",)),
    Fault("different_roots", 3, "deadlock", "root-mismatch", (1,), ("root 0", "root 1")),
    Fault("uneven_steps", 3, "deadlock", "uneven-steps", (1,), ("DistributedDataParallel",)),
    Fault("group_order", 3, "deadlock", "group-order", (0, 1), ("group 1", "group 2")),
    Fault("receive_cycle", 3, "deadlock", "send-receive-cycle", (0, 1), ("from rank 0",)),
    Fault("irecv_cycle", 3, "deadlock", "send-receive-cycle", (0, 1), ("rank 0 with tag 5",)),
    Fault("beside_monitor", 2, "stall", "rank-asleep", (1,), ("`trainer`",)),
    Fault("late_to_init", 2, "stall", "rank-asleep", (1,), ("init_process_group",)),
    Fault("partial_new_group", 3, "deadlock", "new-group-mismatch", (0,), ("new_group",)),
    Fault("never_launched", 2, "deadlock", "rank-never-launched", (2,), ("init_process_group",)),
    Fault("gil_mutex", 2, "deadlock", "gil-deadlock", (1,), ("mutex", "GIL")),
    Fault("gil_wait", 2, "deadlock", "gil-deadlock", (1,), ("waits in `wait_for_worker`",)),
    Fault("gil_spin", 2, "deadlock", "gil-deadlock", (1,), ("spins in `spin_for_worker`",)),
    Fault("lock_order", 2, "deadlock", "lock-order", (1,), ("evictor", "flusher", "`flush`")),
    Fault("forked_lock", 2, "deadlock", "fork-inherited-lock", (1,), ("index_lock", "refresh_")),
    Fault("loader_on_fifo", 2, "stall", "blocked-on-file", (1,), ("shard-7.bin", "data-loader")),
    Fault("full_pipe", 2, "deadlock", "full-pipe", (1,), ("`head`", "stdout")),
    Fault("file_lock", 3, "deadlock", "file-lock-across-collective", (0, 1), ("cache.lock",)),
    Fault("unused_parameter", 3, "deadlock", "collective-mismatch", (1,), ("find_unused_param",)),
    Fault("store_key", 2, "deadlock", "store-key-unset", (0, 1), ("a key in the store",)),
    Fault("pooled_barrier", 2, "deadlock", "group-order", (0, 1), ("group 1",)),
    Fault("stopped_rank", 2, "stall", "rank-stopped", (1,), ("kill -CONT",)),
    Fault("exited_rank", 2, "deadlock", "rank-exited", (1,), ("has exited",)),
    Fault("endless_loop", 2, "stall", "rank-busy", (1,), ("still running", "resample")),
    Fault("swallowed_exception", 2, "deadlock", "swallowed-exception", (1,), ("ValueError: bad",)),
]
DEADLOCKS = [fault for fault in FAULTS if fault.verdict == "deadlock"]
# A process outside the job could still set that key.
PERMANENT = [fault for fault in DEADLOCKS if fault.code != "store-key-unset"]


def script_of(fault):
    return fault.script


def text_of(finding):
    return "\n".join([finding.headline, *finding.evidence, finding.help])
