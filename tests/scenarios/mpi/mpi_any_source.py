"""Rank 0 expects one more result than its workers send."""

import stage
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
for wrong in stage.steps():
    if rank == 0:
        for _ in range(comm.Get_size() - 1 + wrong):
            comm.recv(source=MPI.ANY_SOURCE)  # here
    else:
        comm.send(rank, dest=0)
    comm.Barrier()
