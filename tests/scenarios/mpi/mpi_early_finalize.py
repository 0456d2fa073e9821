"""Rank 1 finalises while the others go on."""

import stage
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
for wrong in stage.steps():
    if wrong and rank == 1:
        MPI.Finalize()  # here
    comm.allreduce(rank)
