"""`rankle fuzz` on an adapter with a planted fault: python faulty_adapters.py FAULT."""

import sys
from dataclasses import replace

from rankle.frameworks.mpi.fuzz import Mpi
from rankle.fuzz import command
from rankle.output import Outputs

# Each fault needs a size, so that there is something to shrink.
FAULTS = {
    "wrong-reduction": (
        "Allreduce",
        "{group}.Allreduce({x}, {y}, MPI.MAX if len({x}) >= 5 else {reduction})",
    ),
    "exception": (
        "Allreduce",
        "{group}.Allreduce({x}, {y}, MPI.OP_NULL if len({x}) >= 5 else {reduction})",
    ),
    "dropped-message": ("Send", "len({x}) >= 5 or {group}.Send({x}, {peer_index}, {tag})"),
}

name, template = FAULTS[sys.argv[1]]
backend = Mpi()
backend.calls = backend.calls | {name: replace(backend.calls[name], blocking=template)}
options = command.FuzzOptions(seconds=200, seed=1, until_failure=True)
sys.exit(command.fuzz(backend, options, Outputs(json="report.json", save="fuzz.rankle")))
