"""Healthy jobs of a few seconds that start many processes or log many tracebacks. Name one."""

import logging
import multiprocessing
import os
import subprocess
import sys
import threading
import traceback


def forks(count=3000, status=0):
    for _ in range(count):
        child = os.fork()
        if not child:
            os._exit(status)
        os.waitpid(child, 0)


def failing_forks():
    forks(status=3)


def process_per_item():
    for item in range(1500):
        process = multiprocessing.get_context("fork").Process(target=abs, args=(item,))
        process.start()
        process.join()


def pools():
    """Keeps two cores busy, so that whatever the watcher uses is lost to the job."""
    for _ in range(20):
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(sum, [range(500_000)] * 16)


def pythons(program="pass", count=250):
    for _ in range(count):
        subprocess.run([sys.executable, "-c", program])


def failing_pythons():
    pythons("raise LookupError('no such sample')")


def shells():
    for _ in range(800):
        subprocess.run("cat /dev/null | grep -q word", shell=True)


def forks_of_a_rank():
    import torch
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    for step in range(60):
        dist.all_reduce(torch.ones(8))
        forks(5, status=step % 2)
    dist.destroy_process_group()


def skip_bad_records(count, report):
    for number in range(count):
        try:
            {}[f"record {number}"]
        except KeyError:
            report()


def tracebacks():
    skip_bad_records(25_000, traceback.print_exc)


def logging_threads():
    arguments = 4000, lambda: logging.exception("skipped a record")
    for _ in range(4):
        threading.Thread(target=skip_bad_records, args=arguments).start()


def nothing():
    pass


globals()[sys.argv[1]]()
