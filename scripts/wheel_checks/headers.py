"""The layout of torch's Flight Recorder, as a compiler finds it in a wheel's headers."""

import re
import subprocess
import tempfile
from pathlib import Path

HEADER = "torch/csrc/distributed/c10d/FlightRecorder.hpp"
RECORDER = {
    "ENTRIES": "entries_",
    "CAPACITY": "max_entries_",
    "NEXT": "next_",
    "ISSUED": "id_",
    "EPOCH": "reset_epoch_",
    "statuses": "all_pg_status_",
}
ENTRY = {
    "epoch": "reset_epoch_",
    "instance": "pg_id_",
    "sequence": "collective_seq_id_",
    "p2p_sequence": "p2p_seq_id_",
    "operation_id": "op_id_",
    "name": "profiling_name_",
    "traceback": "traceback_",
    "start_event": "start_",
    "end_event": "end_",
    "created": "time_created_",
    "timeout_ms": "timeout_ms_",
    "is_p2p": "isP2P_",
    "discovered_started": "time_discovered_started_",
    "input_dimensions": "input_dims_",
    "input_types": "input_dtypes_",
    "output_dimensions": "output_dims_",
    "sizes": "sizes_",
    "thread": "thread_id_",
    "retired": "retired_",
}


def measure(include: Path, old_strings: bool) -> dict[str, int | None]:
    """By the names that layout.py uses; None for a member that this release lacks."""
    header = re.sub(r"//.*", "", (include / HEADER).read_text())
    values = {
        "size": "sizeof(Entry)",
        # libstdc++ stores a tuple backwards, so the group's name follows its description.
        "group": "offsetof(Entry, pg_name_) + sizeof(std::string)",
        "LAST_STARTED": "offsetof(c10d::ProcessGroupStatus, lastStartedSeq)",
    }
    for owner, members in (("Recorder", RECORDER), ("Entry", ENTRY)):
        for name, member in members.items():
            if re.search(rf"\b{member}\b", header):
                values[name] = f"offsetof({owner}, {member})"
    argument = "<c10::Event>" if "template <typename EventType>" in header else ""
    source = [
        f"#include <{HEADER}>",
        f"using Recorder = c10d::FlightRecorder{argument};",
        "using Entry = Recorder::Entry;",
        *(f'extern "C" const long rankle_{name} = {value};' for name, value in values.items()),
    ]
    with tempfile.TemporaryDirectory() as stubs:
        # Before 2.8 the header names CUDA's event, but only holds pointers to it.
        event = Path(stubs, "ATen/cuda/CUDAEvent.h")
        event.parent.mkdir(parents=True)
        event.write_text("namespace at::cuda { struct CUDAEvent; }\n")
        command = [
            *("c++", "-std=c++20", "-w", "-S", "-o-", "-xc++", "-", "-DUSE_C10D_NCCL"),
            *(f"-D_GLIBCXX_USE_CXX11_ABI={int(not old_strings)}", f"-I{stubs}", f"-I{include}"),
            f"-I{include}/torch/csrc/api/include",
        ]
        done = subprocess.run(command, input="\n".join(source), capture_output=True, text=True)
    if done.returncode:
        raise ValueError(next(iter(re.findall(r".*error.*", done.stderr)), done.stderr))
    found = dict(re.findall(r"^rankle_(\w+):\n\s+\.(?:quad|xword)\s+(\d+)", done.stdout, re.M))
    # A zero is written as so many empty bytes.
    return dict.fromkeys([*RECORDER, *ENTRY]) | {name: int(found.get(name, 0)) for name in values}
