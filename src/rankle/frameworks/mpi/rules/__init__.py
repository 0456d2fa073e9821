"""MPI's calls in the graph, and the cycles that mean something of their own there."""

from rankle.frameworks.mpi.rules.calls import operations, waits
from rankle.frameworks.mpi.rules.cycles import name_root

__all__ = ["name_root", "operations", "waits"]
