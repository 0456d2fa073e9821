"""The peer of a Gloo `isend` or `irecv`, which no Python frame and no recorder entry holds.

The thread sleeps on a condition variable inside an `UnboundBuffer`. The buffer points at its
group's `Context`, which has one `Pair` for each peer, and the pair that the call waits on keeps
the buffer in a queue under the call's tag (gloo/transport/tcp/{unbound_buffer,pair}.h). Offsets
are found by their shape, and anything short of one clear answer is no answer.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from msgspec.structs import replace

from rankle.collect.linux.memory import Memory, Unreadable
from rankle.collect.process.probe import Inspection, Probe
from rankle.frameworks.torch.probe.state import TorchState
from rankle.model.snapshot import Group
from rankle.model.threads import Call, Motion, Thread

_BUFFER_WORDS, _CONTEXT_WORDS, _PAIR_WORDS = 24, 12, 96
# A node of libstdc++'s unordered_map<uint64_t, deque>: next, key, then the deque's fields.
_NEXT, _KEY, _FIRST, _END = 0, 1, 4, 8
_DEQUE_BLOCK = 512
_MOST_TAGS = 256


class GlooProbe(Probe):
    def describe_thread(self, thread: Thread, inspection: Inspection) -> Thread:
        call, watch, rank = thread.call, inspection.watch, inspection.rank
        if not (call and call.operation in ("isend", "irecv") and watch and rank is not None):
            return thread
        if thread.motion is not Motion.STILL or not (syscall := watch.threads[thread.tid].syscall):
            return thread
        futex, groups = next(iter(syscall.arguments), 0), TorchState(self.target).groups
        return replace(thread, call=_with_peer(call, self.target.memory, futex, rank, groups))


PROBE = GlooProbe


def _with_peer(call: Call, memory: Memory, futex: int, rank: int, groups: Sequence[Group]) -> Call:
    buffer = range(futex - 8 * _BUFFER_WORDS, futex)
    answers = {
        (group.members[index], tag): group
        for context in _words(memory, buffer.start & ~7, _BUFFER_WORDS)
        for group in groups
        if rank in group.members
        for index, pair in enumerate(_pairs(memory, context, group, rank))
        for tag in _tags_holding(memory, pair, buffer)
    }
    if len(answers) != 1:
        return call
    [((peer, tag), group)] = answers.items()
    twins = sum(other.members == group.members for other in groups)
    return replace(call, peer=peer, tag=tag, group=group.name if twins == 1 else None)


def _words(memory: Memory, address: int, count: int) -> tuple[int, ...]:
    try:
        return memory.words(address, count) if address and address % 8 == 0 else ()
    except Unreadable:
        return ()


def _pairs(memory: Memory, context: int, group: Group, rank: int) -> tuple[int, ...]:
    words, size = _words(memory, context, _CONTEXT_WORDS), len(group.members)
    if size << 32 | group.members.index(rank) not in words[:2]:
        return ()
    vectors = (begin for begin, end in pairwise(words) if end - begin == 8 * size)
    return _words(memory, next(vectors, 0), size)


def _tags_holding(memory: Memory, pair: int, buffer: range) -> Iterator[int]:
    for address in _words(memory, pair, _PAIR_WORDS):
        for _ in range(_MOST_TAGS):
            if not (node := _words(memory, address, _END + 1)):
                break
            length = node[_END] - node[_FIRST]
            queued = _words(memory, node[_FIRST], length // 8) if 0 < length <= _DEQUE_BLOCK else ()
            if node[_KEY] >> 32 == 0 and any(word in buffer for word in queued):
                yield node[_KEY]
            address = node[_NEXT]
