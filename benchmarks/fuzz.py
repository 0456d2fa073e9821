"""Programs a second on two Gloo ranks, and the search's time against a plain loop of the same."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import jobs

from rankle.fuzz import source
from rankle.fuzz.adapter import backend_named
from rankle.fuzz.generator import Generator, Pattern, groups_of
from rankle.fuzz.ranks import order_for

SECONDS, SEED = 30, 1
LOOP = """
import json, time
programs = [compile(text, "", "exec") for text in json.load(open(f"programs.{rank}"))]
dist.barrier()
began = time.perf_counter()
for program in programs:
    exec(program, dict(globals()))
if rank == 0:
    print(time.perf_counter() - began)
"""


def plain_loop(report, folder):
    """The seconds that the same programs take, compiled beforehand and with no result checked."""
    backend = backend_named("torch")
    backend.configure(sys.executable, 2, {"built": "gloo"})
    generator = Generator(backend, SEED)
    for skipped in report["skipped"]:
        call, *traits = skipped["operation"].split(", ")
        generator.avoid([Pattern(call, frozenset(traits))])
    orders = [order_for(generator.program(), backend) for _ in range(report["programs"])]
    for rank in range(2):
        texts = (json.loads(order.messages[rank])[0].split("\n") for order in orders)
        bare = ["\n".join(line for line in text if not line.startswith("check(")) for text in texts]
        (folder / f"programs.{rank}").write_text(json.dumps(bare))
    start = source.preamble(backend, groups_of(backend), list(backend.helpers))
    (folder / "loop.py").write_text(f"{start}\n{LOOP}\n{backend.teardown}")
    launch = backend.launch("loop.py")
    environment = {**os.environ, **launch.variables, "PYTHONWARNINGS": "ignore"}
    return float(subprocess.check_output(launch.command, cwd=folder, env=environment))


with tempfile.TemporaryDirectory() as scratch:
    options = ("--backend", "torch", "--seconds", SECONDS, "--seed", SEED, "--json", "-")
    report = json.loads(jobs.run_rankle("fuzz", *options, cwd=scratch).stdout)
    searching = report["programs"] / report["programs_per_second"]
    plain = plain_loop(report, Path(scratch))
    print(f"{report['programs']} programs of {report['operations_run']} operations")
    print(f"search: {searching:.1f} s, {report['programs_per_second']:.0f} programs a second")
    print(f"plain loop: {plain:.1f} s; the search takes {searching / plain:.2f} times as long")
