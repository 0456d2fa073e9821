"""Ranks 0 and 1 swap buffers, and each expects the tag that it sends."""

import stage
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
mine, theirs = bytearray(8), bytearray(8)
for wrong in stage.steps():
    if rank < 2:
        other = 1 - rank
        comm.Sendrecv(mine, other, rank, theirs, other, rank if wrong else other)  # here
    comm.Barrier()
