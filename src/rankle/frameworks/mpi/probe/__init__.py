"""Reads the arguments of mpi4py's calls from a live process, and whether messages flow."""

from msgspec.structs import replace

from rankle.collect.process.probe import Inspection, Probe
from rankle.collect.process.sampling import Watch
from rankle.frameworks import mpi
from rankle.frameworks.mpi.probe.calls import MpiCalls
from rankle.frameworks.mpi.probe.traffic import Traffic
from rankle.model.snapshot import Process


class MpiProbe(Probe):
    _traffic: Traffic | None = None

    def begin(self, watch: Watch) -> None:
        if watch.is_rank and self.target.space.libraries(mpi.LIBRARY):
            self._traffic, self.call_names = Traffic(self.target), mpi.CALL_NAMES

    def sample(self) -> None:
        if self._traffic:
            self._traffic.sample()

    def describe(self, process: Process, inspection: Inspection) -> Process:
        if not (watch := inspection.watch):
            return process
        calls = MpiCalls(watch, self._traffic, process.rank or 0)
        return replace(process, threads=tuple(map(calls.described, process.threads)))


PROBE = MpiProbe
