"""Reads the numbers in PyTorch's message on a GPU's memory: too large, fragmented, or taken."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from rankle.knowledge.errors import Meaning
from rankle.model.report import Blame

_AMOUNT = r"([\d.]{1,14}) ?(bytes|[KMGTP]i?B)"
_CONTEXT = 2 << 30
"""A process uses up to about this much that its allocator does not count."""
_LESS = "use a smaller batch or shorter inputs, activation checkpointing, or more sharding"
_PHRASE = "has run out of GPU memory"


@dataclass(frozen=True)
class _Numbers:
    asked: float
    total: float
    free: float
    allocated: float
    cached: float
    """Reserved by the allocator, and not in use."""
    others: dict[int, float]
    """By pid."""
    unlisted: float


def _bytes(number: str, unit: str) -> float:
    digits = re.match(r"\d*(?:\.\d+)?", number)
    return float((digits and digits[0]) or 0) * (1 << 10 * ("KMGTP".find(unit[0]) + 1))


def _find(words: str, *shapes: str) -> float | None:
    found = (re.search(shape.replace("#", _AMOUNT), words) for shape in shapes)
    return next((_bytes(*match.groups()) for match in found if match), None)


def _shown(size: float) -> str:
    return f"{size / 2**30:.2f} GiB" if size >= 1 << 30 else f"{size / 2**20:.0f} MiB"


def _numbers(words: str) -> _Numbers | None:
    asked = _find(words, "Tried to allocate #")
    total = _find(words, "total capa\\w+ of #", "# total capacity")
    free = _find(words, "of which # is free", "# free")
    if asked is None or total is None or free is None:
        return None
    allocated = _find(words, "# is allocated by PyTorch", "# already allocated")
    reserved = _find(words, "# reserved in total")
    cached = _find(words, "# is reserved by PyTorch but", "# cached")
    cached = (reserved or 0) - (allocated or 0) if cached is None and reserved else cached or 0
    listed = re.findall(rf"Process (\d+) has {_AMOUNT} memory in use", words)
    others = {int(pid): _bytes(*size) for pid, *size in listed}
    own = _find(words, "this process has #")
    if own is None and others:
        # In a container, the driver lists this process too, under the host's pid.
        near = (allocated or total) + cached
        own = others.pop(min(others, key=lambda pid: (others[pid] < near, abs(others[pid] - near))))
    elif own is None:
        own = total if allocated is None else allocated + cached + _CONTEXT
    unlisted = max(0.0, total - free - own - sum(others.values()))
    return _Numbers(asked, total, free, allocated or 0, cached, others, unlisted)


def out_of_memory(words: str, pids: Collection[int]) -> Meaning:
    if (n := _numbers(words)) is None:
        advice = f"{_LESS}; `nvidia-smi` shows whether another process holds memory there"
        if "TPU" in words:
            return Meaning(_PHRASE.replace("GPU", "TPU"), Blame.RESOURCES, _LESS)
        return Meaning(_PHRASE, Blame.RESOURCES, advice)
    device = [f"GPU {gpu[1]}"] if (gpu := re.search(r"\bGPU (\d+)", words)) else []
    facts = [
        f"it asked for {_shown(n.asked)}, and {_shown(n.free)} of {_shown(n.total)} were free; its "
        f"tensors held {_shown(n.allocated)}, and {_shown(n.cached)} more were reserved and unused"
    ]
    taken, blame, advice = sum(n.others.values()) + n.unlisted, Blame.RESOURCES, _LESS
    if n.asked > n.total:
        why = f"one tensor of {_shown(n.asked)} is too large for the whole GPU"
        advice = "check the shapes at that line, and work on smaller pieces"
    elif taken + n.free >= n.asked and taken > n.total / 10:
        sizes = list(n.others.values())
        facts += [f"process {pid} holds {_shown(size)}" for pid, size in n.others.items()][:8]
        is_alike = len(sizes) > 2 and max(sizes) < 1.1 * min(sizes) and device == ["GPU 0"]
        if is_alike or any(pid in pids and n.others[pid] > n.total / 50 for pid in n.others):
            why, blame = f"other ranks hold {_shown(taken)} on the same GPU", Blame.CODE
            advice = "call `torch.cuda.set_device` first, and give `torch.load` a `map_location`"
        else:
            why = f"another process holds {_shown(taken)} on that GPU"
            advice = "find it with `nvidia-smi`, and end it or use another GPU"
    elif n.cached > max(n.asked, n.total / 25):
        why = f"its memory is fragmented, with {_shown(n.cached)} unused but in no piece that fits"
        advice = "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
    else:
        why = f"its work is too large, and {_shown(n.asked)} more did not fit"
    return Meaning(f"{_PHRASE}: {why}", blame, advice, facts=facts, devices=device)
