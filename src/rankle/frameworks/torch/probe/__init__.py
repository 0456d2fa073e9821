"""Reads torch.distributed's state, its Flight Recorder and the data loader from a process."""

from collections.abc import Sequence

from msgspec.structs import replace

from rankle.collect.cpython.interpreter import LiveFrame, ThreadState
from rankle.collect.linux.memory import Unreadable
from rankle.collect.process.probe import Inspection, NewCalls, Probe, Workers
from rankle.collect.process.rank_hints import RankHint
from rankle.collect.process.target import Target
from rankle.frameworks import torch
from rankle.frameworks.torch.probe import recorder
from rankle.frameworks.torch.probe.new_calls import CallReader
from rankle.frameworks.torch.probe.state import TorchState, microbatches
from rankle.model.snapshot import MAIN_THREAD, Gap, History, Process, Role


class TorchProbe(Probe):
    call_names = torch.CALL_NAMES

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._reader = CallReader()
        self._found: tuple[Target, list[int]] | None = None

    @property
    def _recorders(self) -> list[int]:
        if not self._found or self._found[0] is not self.target:
            self._found = self.target, recorder.find_recorders(self.target.space)
        return self._found[1]

    def rank_hint(self, hint: RankHint, threads: Sequence[ThreadState]) -> RankHint:
        return TorchState(self.target).rank_hint(hint, threads)

    def calls_issued(self) -> int:
        return recorder.calls_issued(self.target.memory.fresh(), self._recorders)

    def new_calls(self, most: int) -> NewCalls:
        return self._reader.read(self.target, self._recorders, most)

    def awaited_workers(self, frames: Sequence[LiveFrame]) -> Workers | None:
        for frame in frames[:8]:
            if torch.WAITS_FOR_BATCH.matches(frame.described):
                loader = frame.local("self")
                started = loader.attribute("_workers").items()
                pids = {worker.attribute("_popen", "pid").integer() for worker in started}
                return Workers(torch.BATCH, pids, loader.attribute("_timeout").number() or None)
        return None

    def describe(self, process: Process, inspection: Inspection) -> Process:
        state, is_rank = TorchState(self.target), process.role is Role.RANK
        threads = tuple(
            replace(each, call=state.detail(each.call, inspection.frames(each)))
            if each.call
            else each
            for each in process.threads
        )
        process = replace(process, threads=threads)
        if (state.groups or state.groups_created is not None) and (is_rank or not inspection.watch):
            process = replace(process, groups=state.groups, groups_created=state.groups_created)
        if not (is_rank and (inspection.watch or state.groups)):
            return process
        if count := microbatches(inspection.states.values()):
            process = process.with_details("torch", torch.Details(count))
        history = self._history(process, inspection)
        if isinstance(history, History):
            return replace(process, history=history)
        if state.groups:
            inspection.gaps.append(history)
        return process

    def _history(self, process: Process, inspection: Inspection) -> History | Gap:
        def gap(why: str, remedy: str) -> Gap:
            what = f"collective history of rank {process.rank}"
            return Gap(what, f"{why}, so stacks were used", remedy)

        if not self._recorders:
            why = "this build of PyTorch has no recorder that can be found"
            return gap(why, "use PyTorch 2.8 or later")
        tids = {
            state.ident: MAIN_THREAD if tid == process.pid else tid
            for tid, state in inspection.states.items()
            if state.frames
        }
        try:
            history = recorder.read_history(self.target.memory.fresh(), self._recorders, tids)
        except recorder.UnknownRecorder:
            version = process.versions.get("torch", "of this version")
            return gap(f"the recorder of PyTorch {version} has an unknown layout", "update Rankle")
        except Unreadable:
            if self.target.is_gone():
                raise
            return gap("the recorder changed while it was read", "try again")
        if history is None:
            remedy = "start the job with TORCH_FR_BUFFER_SIZE=2000"
            return gap("the recorder is switched off", remedy)
        if inspection.watch:
            return replace(history, advanced=inspection.watch.advanced)
        return replace(history, quiet_for=None)  # A core does not say when it was taken.


PROBE = TorchProbe
