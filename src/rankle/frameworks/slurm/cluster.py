"""Reaches the nodes of a Slurm job through steps that overlap its own."""

import math
import os
import re
from collections.abc import Sequence

from rankle.cluster import fanout
from rankle.cluster.engine import Engine, Reply
from rankle.cluster.parts import parts_in
from rankle.model.errors import RankleError

# The step takes nothing from the job, and neither its failure nor a node's ends anything else.
_STEP = (
    *("--overlap", "--whole", "--mem=0", "--gres=none", "--cpu-bind=none", "--mpi=none"),
    *("--no-kill", "--kill-on-bad-exit=0", "--wait=0", "--ntasks-per-node=1", "--label"),
    *("--job-name=rankle", "--chdir=/", "--input=none", "--quiet"),
)
_KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


class Slurm(Engine):
    scope = "slurm"
    knows_every_node = True
    node_variable = "SLURMD_NODENAME"
    check = "look at `scontrol show node NODE`"

    def __init__(self, job: str) -> None:
        if not re.fullmatch(r"\d+([_+]\d+)?", job, re.ASCII):
            raise RankleError(f"--slurm takes a job's id, as `squeue` shows it, not `{job}`")
        for program in ("squeue", "srun"):
            fanout.require(program, "run this where Slurm's commands are, or use --hosts")
        self._job = job
        self._allocations: dict[str, str] = {}
        """By node. Each component of a heterogeneous job, and each task of an array, has its id."""

    def nodes(self, deadline: float) -> list[str]:
        command = ["squeue", "--noheader", f"--jobs={self._job}", "--format=%A|%T|%i|%N"]
        listing = fanout.output_of(command, deadline, without=_unwanted_variables())
        rows = [line.split("|") for line in listing.split()]
        running = [row for row in rows if len(row) == 4 and row[1] == "RUNNING"]
        if not running:
            state = f"is {rows[0][1].lower()}" if rows and len(rows[0]) > 1 else "has ended"
            raise RankleError(f"job {self._job} {state}; `rankle explain` reads a job's log")
        if len(running) > 1 and "_" in running[0][2]:
            raise RankleError(
                f"job {self._job} is an array: give one task, such as {running[0][2]}"
            )
        self._allocations = {node: row[0] for row in running for node in fanout.expand(row[3])}
        return list(self._allocations)

    def run(self, nodes: Sequence[str], words: Sequence[str], deadline: float) -> dict[str, Reply]:
        """A node that is down can hold up its whole step, so the silent are asked again, alone."""
        size = math.ceil(len(nodes) / fanout.AT_ONCE)
        replies = self._steps(nodes, words, deadline, size)
        silent = [node for node, reply in replies.items() if not parts_in(reply.output)]
        if size > 1 and 0 < len(silent) < len(nodes):
            replies |= self._steps(silent, words, deadline, 1)
        return replies

    def _steps(
        self, nodes: Sequence[str], words: Sequence[str], deadline: float, size: int
    ) -> dict[str, Reply]:
        commands = {}
        srun = ["env", *(f"--unset={name}" for name in _unwanted_variables()), "srun"]
        # A step whose node did not answer would otherwise be listed for as long as the job runs.
        limit = f"--time={math.ceil(deadline / 60)}"
        for job in {self._allocations[node] for node in nodes}:
            own = [node for node in nodes if self._allocations[node] == job]
            for batch in (own[at : at + size] for at in range(0, len(own), size)):
                names = ",".join(batch)
                where = f"--jobid={job}", f"--nodelist={names}", f"--nodes={len(batch)}"
                commands[names] = [*srun, *where, *_STEP, limit, *words]
        return {
            node: _own_share(reply, node)
            for names, reply in fanout.run_here(commands, deadline).items()
            for node in names.split(",")
        }


def _own_share(reply: Reply, node: str) -> Reply:
    tag = f"rankle-part:{node}:".encode()
    lines = (line for line in reply.output.split(b"\n") if tag in line)
    return Reply(b"\n".join(lines), reply.errors, reply.status)


def _unwanted_variables() -> list[str]:
    """Inside another job, or with defaults of the user's, these variables would shape the step."""
    names = (name for name in os.environ if name.startswith(("SLURM_", "SRUN_", "SQUEUE_")))
    return [name for name in names if name not in _KEPT_VARIABLES]


ENGINE = Slurm
