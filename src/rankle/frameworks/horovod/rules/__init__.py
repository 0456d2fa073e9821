"""Horovod's tensors and loops in the graph, and what its messages mean."""

from rankle.analysis.rules.messages import Messages, Weight
from rankle.frameworks.horovod.rules import messages
from rankle.frameworks.horovod.rules.cycles import name_root
from rankle.frameworks.horovod.rules.tensors import operations, waits

__all__ = ["MESSAGES", "name_root", "operations", "waits"]

MESSAGES = Messages(
    rules=(
        (Weight.DISAGREEMENT, messages.mismatches),
        (Weight.LATENESS, messages.stalls),
        (Weight.REMARK, messages.trace),
    ),
    victims=lambda log: log["horovod.shutdown"],
    dismissed={
        "horovod.shutdown": "`Horovod has been shut down` is a consequence: another rank "
        "ended first",
    },
    errors="horovod",
)
