"""Rank 1 gathers objects where the others reduce them."""

import stage
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
for wrong in stage.steps():
    if wrong and rank == 1:
        comm.gather({"rank": rank}, root=1)  # here
    comm.allreduce(rank)
