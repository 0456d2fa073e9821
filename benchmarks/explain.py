"""Times `rankle explain` on large logs, against a bare Python loop over their lines."""

import sys
import tempfile
from pathlib import Path

from measure import timed, tool

CRASH = Path(__file__).parent.parent / "tests/fixtures/pastes/exception_torchrun.txt"
BARE_LOOP = "import sys\nfor line in open(sys.argv[1], errors='replace'): pass"


def block():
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
    return "".join(lines).encode()


with tempfile.NamedTemporaryFile() as log:
    lines = block()
    for megabytes in (250, 500, 1000):
        log.seek(0)
        log.writelines([lines] * (megabytes * 10**6 // len(lines)))
        log.write(CRASH.read_bytes())
        log.flush()
        bare = min(timed([sys.executable, "-c", BARE_LOOP, log.name])[0] for _ in range(2))
        seconds, memory = timed([tool("rankle"), "explain", log.name], statuses=(1,))
        print(
            f"{megabytes} MB: {seconds:.1f} s, {seconds / bare:.1f} x {bare:.1f} s, {memory:.0f} MB"
        )
