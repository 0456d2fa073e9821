"""Rank 2 calls an extra barrier on a communicator that rank 1 is no member of."""

import stage
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
evens = comm.Split(color=rank % 2, key=-rank)
for wrong in stage.steps():
    if wrong and rank == 2:
        evens.Barrier()  # here
    evens.allgather(rank)  # here
    comm.Barrier()
