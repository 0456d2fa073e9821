"""Ranks 1 and 2 both receive first, on a communicator that numbers them 1 and 0."""

import stage
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
pair = comm.Split(color=int(rank > 0), key=-rank)
for wrong in stage.steps():
    other = 1 - pair.Get_rank()
    if rank > 0 and (wrong or rank == 1):
        pair.send(pair.recv(source=other, tag=7), dest=other, tag=7)  # here
    elif rank > 0:
        pair.send("token", dest=other, tag=7)
        pair.recv(source=other, tag=7)
    comm.barrier()
