"""Rank 1 uses the world where the others use its duplicate."""

import stage
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
metrics = [comm.Dup() for _ in range(12)][-1]
for wrong in stage.steps():
    (comm if wrong and rank == 1 else metrics).Barrier()  # here
