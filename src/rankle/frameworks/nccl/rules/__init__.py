"""What NCCL's messages and communicators mean."""

from rankle.analysis.rules.messages import Messages, Weight
from rankle.frameworks.nccl.rules import calls, cuda_errors, fabric, ras, remarks, warnings
from rankle.frameworks.nccl.rules.communicators import faults, operations
from rankle.frameworks.nccl.rules.cuda_errors import name_failures
from rankle.frameworks.nccl.rules.roots import name_root

__all__ = ["MESSAGES", "faults", "name_failures", "name_root", "operations"]

MESSAGES = Messages(
    rules=(
        (Weight.FAULT, warnings.stated_faults),
        (Weight.FAULT, cuda_errors.logged),
        (Weight.FAULT, fabric.failed_transfers),
        (Weight.SETUP, remarks.interface),
        (Weight.SUSPICION, calls.mismatched_calls),
        (Weight.SUSPICION, ras.silent_processes),
        (Weight.SUSPICION, warnings.suspected_faults),
        (Weight.SUSPICION, ras.errors),
        (Weight.LATENESS, ras.lagging_ranks),
        (Weight.UNKNOWN_ERROR, warnings.unlisted_errors),
        (Weight.VICTIMS, remarks.consequences),
        (Weight.LEAD, calls.unfinished_init),
        (Weight.LEAD, calls.uneven_calls),
        (Weight.LEAD, remarks.red_herrings),
        (Weight.REMARK, remarks.differences),
        (Weight.REMARK, remarks.known_hangs),
    ),
    victims=remarks.victims,
    errors="nccl",
    aborts=("cuda.error",),
    sizes=("nccl.init-complete",),
)
