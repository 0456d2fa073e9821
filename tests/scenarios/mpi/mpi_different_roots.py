"""Rank 1 names another root, and no root sends what the others expect."""

import stage
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
part, parts = bytearray(1 << 20), bytearray(comm.Get_size() << 20)
for wrong in stage.steps():
    comm.Gather(part, parts, root=1 if wrong and rank == 1 else 0)  # here
