"""Rank 0 takes its rank in the world for its rank in a communicator that has another order."""

import stage
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
shuffled = comm.Split(0, key={0: 1, 1: 0}.get(rank, rank))
for wrong in stage.steps():
    if wrong and rank == 0:
        shuffled.recv(None, rank)  # here
    shuffled.Barrier()
