"""Which tensors a Horovod rank has submitted, and which of them each thread waits for."""

from collections.abc import Sequence

from msgspec.structs import replace

from rankle.collect.cpython.objects import Object
from rankle.collect.process.probe import Inspection, Probe
from rankle.collect.process.sampling import Watch, WatchedThread
from rankle.collect.process.target import Target
from rankle.frameworks import horovod
from rankle.frameworks.horovod.probe.tables import Table, read_tables
from rankle.model.snapshot import History, Process
from rankle.model.threads import Call, Thread

# `cdata` follows the object's header. From torch 1.9 on, a flag comes first.
_TENSOR_IMPL_OFFSETS = (16, 24)


class HorovodProbe(Probe):
    def begin(self, watch: Watch) -> None:
        self._handles_at_first = set(_open_handles(self.target))

    def describe(self, process: Process, inspection: Inspection) -> Process:
        if not (watch := inspection.watch) or horovod.OPERATIONS_MODULE not in self.target.modules:
            return process
        handles, tables = _open_handles(self.target), read_tables(self.target)
        self.target.memory.refresh()
        if not self._handles_at_first == set(handles) == set(_open_handles(self.target)):
            threads = tuple(map(_in_passing, process.threads))
            history = replace(process.history or History(), advanced=True)
            return replace(process, threads=threads, history=history)
        threads = tuple(
            replace(thread, call=_named(thread.call, watch.threads[thread.tid], handles, tables))
            for thread in process.threads
        )
        sets = tuple(
            horovod.ProcessSet(
                horovod.set_name(table.number),
                table.members,
                tuple(sorted({horovod.operation_name(entry.name) for entry in table.entries})),
            )
            for table in tables
            if table.members or not table.number
        )
        return replace(process, threads=threads).with_details("horovod", horovod.Details(sets))


PROBE = HorovodProbe


def _open_handles(target: Target) -> dict[int | None, Object]:
    """Each one's tensors. Handles count upwards, so an equal set means that nothing was done."""
    module = target.modules.get(horovod.OPERATIONS_MODULE)
    entries = module.attribute("_handle_map").entries() if module else []
    return {handle.integer(): tensors for handle, tensors in entries}


def _in_passing(thread: Thread) -> Thread:
    is_horovods = thread.call and horovod.is_handle_wait(thread.call)
    return replace(thread, call=None, wait=None) if is_horovods else thread


def _named(
    call: Call | None,
    thread: WatchedThread,
    handles: dict[int | None, Object],
    tables: Sequence[Table],
) -> Call | None:
    if not (call and thread.state and horovod.WAITS_FOR_HANDLE.matches(thread.python[0])):
        return call
    handle = thread.state.frames[0].local("handle").integer()
    first = handles[handle].items()[:1] if handle in handles else []
    inputs = [tensor for each in first for tensor in each.items()[:1] or [each] if tensor]
    addresses = {tensor.word(at) for tensor in inputs for at in _TENSOR_IMPL_OFFSETS} - {0}
    entries = [
        (table, entry, horovod.operation_name(entry.name))
        for table in tables
        for entry in table.entries
    ]
    own_name = f"{call.operation.removeprefix('hvd.')}.noname"
    for matches in (
        {(t.number, name) for t, _, name in entries if name.endswith(f".noname.{handle}")},
        {(t.number, name) for t, _, name in entries if name == own_name},
        {(t.number, name) for t, entry, name in entries if entry.tensor in addresses},
        {(t.number, name) for t, _, name in entries if len(handles) == 1},
    ):
        if len(matches) == 1:
            [(number, name)] = matches
            return replace(call, operation=name, group=horovod.set_name(number))
    return call
