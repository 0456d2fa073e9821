"""All that Rankle is to know of a toy framework, whose ranks hand over batons through a queue."""

from rankle.analysis.findings.codes import Code, Section
from rankle.analysis.findings.fault import Fault, Words
from rankle.analysis.graph.nodes import MismatchNode
from rankle.analysis.graph.solver import Need
from rankle.analysis.operations.table import Channel, Operation, Pairing, Queue, Reach, Table
from rankle.collect.process.probe import Probe
from rankle.knowledge.framework import Framework, RankVariables
from rankle.model.escapes import CLOSED
from rankle.model.report import Verdict
from rankle.readers.messages import MessageReader, message

FRAMEWORK = Framework(rank_variables=(RankVariables("RELAY_LEG", "RELAY_LEGS", "RELAY_LEGS"),))
TRACK = Queue("track")
WRONG_BATON = Code("wrong-baton", Section.CALLS, "Runners hold different batons.", "Swap them.")


class PROBE(Probe):
    def describe(self, process, inspection):
        relay = self.target.modules.get("relay")
        baton = relay and relay.attribute("baton").text()
        return process.with_details("relay", baton) if baton else process


class Handovers(MessageReader):
    messages = (message("relay.handover", "handing over", r"handing over (?P<baton>\w+)"),)


TEXT_READERS = (Handovers,)


def operations(job):
    batons = {rank: process.details_of("relay", str) for rank, process in job.ranks.items()}
    for event in job.snapshot.events:
        if event.kind == "relay.handover":
            batons[event.rank] = event.fields["baton"]
    table, team = Table(), Channel("relay", "team", tuple(sorted(batons)), Pairing.ORDER)
    for rank, baton in batons.items():
        if baton:
            table.add(rank, team, Operation(baton, key=1, queue=TRACK))
            table.reach["relay", rank] = Reach.WHOLE
    return table


def waits(builder):
    for rank, queues in list(builder.matches.table.queues.items()):
        if TRACK in queues and (runner := builder.job.main_of(rank)):
            yield runner, Need([builder.queue(rank, TRACK, runner)], escapes=CLOSED)


def name_root(root):
    node = root.nodes[0]
    if not (isinstance(node, MismatchNode) and node.match.channel.library == "relay"):
        return None
    odd = node.mismatch.by_size[0]
    words = Words(f"the {odd.operation.name} baton is not the team's", "swap it")
    return Fault(WRONG_BATON, Verdict.DEADLOCK, words, odd.ranks)
