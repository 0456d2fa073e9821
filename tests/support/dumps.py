"""Flight Recorder dumps of NCCL jobs, built by hand."""

import pickle

import rankle


def explain(*paths):
    return rankle.diagnose(rankle.load(*paths))


def gist(report):
    first = report.findings[0]
    return report.verdict, first.code, first.culprit_ranks


def entry(name, sequence, state="completed", group="0", **more):
    return {
        "process_group": (group, "default_pg" if group == "0" else "undefined"),
        "pg_id": int(group),
        "collective_seq_id": sequence,
        "p2p_seq_id": 0,
        "profiling_name": f"nccl:{name}",
        "input_sizes": [[4, 2]],
        "input_dtypes": ["Half"],
        "state": state,
        "retired": state == "completed",
        "frames": [{"name": "step", "filename": "/job/train.py", "line": 7}],
    } | more


def pending(name, sequence, **more):
    return entry(name, sequence, "scheduled", **more)


def dump(entries, size, first=0, groups=None):
    groups = {"0": list(range(size))} | (groups or {})
    return {
        "version": "2.10",
        "comm_lib_version": "2.27.3",
        "pg_config": {name: {"name": name, "ranks": str(ranks)} for name, ranks in groups.items()},
        "entries": [each | {"record_id": first + n} for n, each in enumerate(entries)],
    }


def nccl(folder, *ranks, **options):
    """Explains the dumps of ranks with these entries. A rank given as None has no dump."""
    for rank, entries in enumerate(ranks):
        if entries is not None:
            data = pickle.dumps(dump(entries, len(ranks), **options))
            (folder / f"host7_{rank}").write_bytes(data)
    return explain(folder)
