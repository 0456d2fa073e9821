"""Ranks 0 and 1 both send first, which works until the message is large."""

import stage
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
for wrong in stage.steps():
    data = bytearray(1 << 22 if wrong else 8)
    if rank < 2:
        comm.Send(data, 1 - rank, 3)  # here
        comm.Recv(data, 1 - rank, 3)
    comm.Barrier()
