"""Healthy jobs that live inside MPI calls, and never change a variable.

usage: mpi_busy.py NAME [large]
"""

import sys

import stage
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
data = bytearray(200 << 20 if "large" in sys.argv and rank < 2 else 8)


def ping_pong():
    if rank == 0:
        comm.Send(data, 1)
    while rank < 2:
        comm.Recv(data, 1 - rank)
        comm.Send(data, 1 - rank)
    comm.Barrier()


def allreduce():
    while True:
        comm.Allreduce(MPI.IN_PLACE, data, op=MPI.BOR)


def master_and_workers():
    status = MPI.Status()
    while rank == 0:
        comm.Recv(data, MPI.ANY_SOURCE, status=status)
        comm.Send(data, status.Get_source())
    while True:
        comm.Send(data, 0)
        comm.Recv(data, 0)


comm.Barrier()
stage.ready()
globals()[sys.argv[1]]()
