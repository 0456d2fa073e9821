"""A healthy ping-pong that outlasts the watcher's patience without changing a variable."""

import threading

from mpi4py import MPI

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
done, ball = threading.Event(), bytearray(1)
if rank == 0:
    threading.Timer(10, done.set).start()
while rank < 2 and not ball[0]:
    if rank == 0:
        ball[0] = done.is_set()
        comm.Send(ball, 1)
    comm.Recv(ball, 1 - rank)
    if rank == 1:
        comm.Send(ball, 0)
comm.Barrier()
