"""Rank 1 sleeps before a gather, which rank 2 has left for the barrier after it."""

import time

import stage
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
for wrong in stage.steps():
    if wrong and rank == 1:
        time.sleep(3600)  # here
    comm.gather(rank, root=0)
    comm.Barrier()
