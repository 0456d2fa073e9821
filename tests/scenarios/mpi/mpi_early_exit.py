"""Rank 1 leaves its loop, and mpi4py finalises at exit."""

import stage
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
for wrong in stage.steps():
    if wrong and rank == 1:
        break
    comm.Barrier()
