"""What NCCL's messages mean."""

from rankle.analysis.rules.messages import Messages, Weight
from rankle.frameworks.nccl.rules import calls, ras, remarks, warnings

MESSAGES = Messages(
    rules=(
        (Weight.FAULT, warnings.stated_faults),
        (Weight.SETUP, remarks.interface),
        (Weight.SUSPICION, calls.mismatched_calls),
        (Weight.SUSPICION, ras.silent_processes),
        (Weight.SUSPICION, warnings.suspected_faults),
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
    sizes=("nccl.init-complete",),
)
