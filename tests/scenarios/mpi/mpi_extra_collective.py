"""Rank 2 calls a barrier that the others do not."""

import stage
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
total = bytearray(8)
for wrong in stage.steps():
    if wrong and rank == 2:
        comm.Barrier()  # here
    comm.Allreduce(MPI.IN_PLACE, total, op=MPI.BOR)
