"""Ranks 0 and 1 wait for their receives before they send."""

import stage
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
mine, theirs = bytearray(8), bytearray(8)
for wrong in stage.steps():
    if rank < 2:
        requests = [comm.Irecv(theirs, source=1 - rank, tag=5)]
        if not wrong:
            requests.append(comm.Isend(mine, dest=1 - rank, tag=5))
        MPI.Request.Waitall(requests)  # here
    comm.Barrier()
