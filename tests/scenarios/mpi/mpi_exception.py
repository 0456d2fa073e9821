"""Rank 1 raises, and hangs in the finalisation at exit."""

import stage
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
for wrong in stage.steps():
    if wrong and rank == 1:
        raise ValueError("bad batch")  # here
    comm.Barrier()
