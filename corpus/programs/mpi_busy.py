"""Healthy jobs that live inside MPI calls, and never change a variable: `mpi_busy.py NAME`."""

import sys

import stage
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
small = bytearray(8)


def ping_pong(data=small):
    if rank == 0:
        comm.Send(data, 1)
    while rank < 2:
        comm.Recv(data, 1 - rank)
        comm.Send(data, 1 - rank)
    comm.Barrier()


def large_transfers():
    ping_pong(bytearray(200 << 20))


def allreduce():
    while True:
        comm.Allreduce(MPI.IN_PLACE, small, op=MPI.BOR)


def master_and_workers():
    status = MPI.Status()
    while rank == 0:
        comm.Recv(small, MPI.ANY_SOURCE, status=status)
        comm.Send(small, status.Get_source())
    while True:
        comm.Send(small, 0)
        comm.Recv(small, 0)


comm.Barrier()
stage.ready()
globals()[sys.argv[1]]()
