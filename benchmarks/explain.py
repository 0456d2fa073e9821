"""Times `rankle explain` on large logs, against a bare Python loop over their lines."""

import json
import sys
import tempfile
from pathlib import Path

from measure import timed, tool

CRASH = Path(__file__).parent.parent / "tests/fixtures/pastes/exception_torchrun.txt"
BARE_LOOP = "import sys\nfor line in open(sys.argv[1], errors='replace'): pass"


def plain_lines():
    """A thousand lines of an ordinary job: steps, progress bars, NCCL's chatter and a warning."""
    lines = []
    for step in range(1000):
        rank = step % 8
        if step % 10 == 0:
            text = f"node1:{700 + rank}:{900 + rank} [{rank}] NCCL INFO Channel 00/0 : 0[0] -> 1[1]"
        elif step % 10 == 1:
            text = f"\rEpoch 1:  40%|####      | {step}/2500 [00:41<01:02, 24.1it/s, loss=0.251]"
        elif step == 555:
            text = f"node1:{700 + rank}:900 [0] net_ib.cc:99 NCCL WARN NET/IB : Got async event"
        else:
            text = f"2026-03-02 10:00:01,123 INFO [rank {rank}] step {step} loss 0.2513 lr 3e-05"
        lines.append(f"[default{rank}]:{text}\n")
    return "".join(lines), CRASH.read_text()


def step_lines():
    """No carriage returns, which slow the bare loop down."""
    text, end = plain_lines()
    return text.replace("\r", ""), end


def json_lines():
    """The same, as Docker stores it."""
    record = {"stream": "stderr", "time": "2026-03-02T10:00:01.123456789Z"}
    return (
        "".join(json.dumps({"log": f"{line}\n", **record}) + "\n" for line in text.split("\n"))
        for text in plain_lines()
    )


def collective_lines():
    """What eight ranks print with NCCL_DEBUG_SUBSYS=COLL."""
    lines = (
        f"node1:{700 + rank}:{900 + rank} [{rank}] NCCL INFO AllReduce: opCount 0 sendbuff "
        "0x7f12aa000000 recvbuff 0x7f12aa000000 count 6553600 datatype 7 op 0 root 0 "
        f"comm 0x55dfc967a6{rank}0 [nranks=8] stream 0x55dfc9670000\n"
        for rank in list(range(8)) * 125
    )
    return "".join(lines), CRASH.read_text()


for kind in (plain_lines, step_lines, json_lines, collective_lines):
    block, end = (text.encode() for text in kind())
    with tempfile.NamedTemporaryFile() as log:
        log.writelines([*[block] * (10**9 // len(block)), end])
        log.flush()
        bare = min(timed([sys.executable, "-c", BARE_LOOP, log.name])[0] for _ in range(3))
        explain = [tool("rankle"), "explain", log.name]
        seconds, memory = min(timed(explain, statuses=(1,)) for _ in range(3))
    print(f"{kind.__name__}: {seconds:.1f} s, {seconds / bare:.1f} x {bare:.1f} s, {memory:.0f} MB")
