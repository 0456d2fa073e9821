"""Rank 1 expects another tag than rank 0 sends."""

import stage
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
data = bytearray(1 << 22)
for wrong in stage.steps():
    if rank == 0:
        comm.Send(data, dest=1, tag=11)  # here
    elif rank == 1:
        comm.Recv(data, source=0, tag=12 if wrong else 11)
    comm.Barrier()
