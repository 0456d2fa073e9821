"""PyTorch's rendezvous, barriers and fingerprints."""

from rankle.readers.messages import NUMBER, RANK, VERSION, MessageReader, message, pattern
from rankle.readers.reader import Line, TextReader


class TorchReader(MessageReader):
    package = "torch"
    messages = (
        message("torch.version", "pytorch version", rf"PyTorch version: {VERSION}"),
        message(
            "torch.barrier",
            "failed to pass monitoredbarrier",
            r"Ranks? (?P<members>\d[\d,\s]{0,8000})failed to pass monitoredBarrier",
        ),
        message("torch.barrier-reached", "successfully reached monitoredbarrier"),
        message(
            "torch.joined",
            "clients joined",
            rf"(?:Timed out after \d{{1,9}} seconds waiting for clients\. )?"
            rf"(?<!\d)(?P<joined>{RANK})/(?P<size>{RANK}) clients joined",
        ),
        message(
            "torch.joined",
            "timed out initializing process group",
            rf"Timed out initializing process group.{{0,200}}?world_size=(?P<size>{RANK}), "
            rf"(?:worker_count|num_workers_joined)=(?P<joined>{RANK})",
        ),
        message(
            "torch.joined",
            "rendezvoustimeouterror",
            r"(?<=[.\s])RendezvousTimeoutError(?=:|\s*$)",
            once=True,
        ),
        message(
            "torch.store-unreachable",
            "while trying to connect to",
            r"client socket has timed out after \w{1,20} while trying to connect to "
            r"\((?P<host>[^,()]{1,100}), (?P<port>\d{1,5})\)",
        ),
        message(
            "torch.unresolved",
            "cannot be retrieved (gai error",
            r"network addresses of \((?P<host>[^,()]{1,200}), \d{1,5}\) cannot be retrieved "
            r"\(gai error: -[235] ",
        ),
        message(
            "torch.store-unreachable",
            "failed to connect to any network address",
            r"failed to connect to any network address of \((?P<host>[^,()]{1,100}), ",
        ),
        message("torch.no-listener", "failed to listen on any local", once=True),
        message(
            "torch.bind-failed",
            "server socket has failed to bind",
            r"server socket has failed to bind.{0,100}?already in use",
        ),
        message(
            "torch.port-taken",
            "server socket has failed to listen",
            r"server socket has failed to listen on any.{0,400}?(?:already in use|EADDRINUSE)",
        ),
        message(
            "torch.no-unique-id",
            "retrieving nccluniqueid from",
            rf"(?:\[(?P<member>{RANK})\] is setting up NCCL communicator and )?"
            r"retrieving ncclUniqueId from \[0\](?:.{0,200}?got error: (?P<error>.{1,60}))?",
        ),
        message("torch.ipv6", "address family not supported by protocol", once=True),
        message("torch.not-destroyed", "was not called before program exit", once=True),
    )


_SIDE = pattern(rf"Rank (?P<member>{RANK}) is running (?:inconsistent )?collective:")
# Each needs the character that ends it, so that a value which was cut short is not compared.
_PARTS = {
    "sequence": pattern(rf"SequenceNumber=({NUMBER})(?=\D)"),
    "operation": pattern(r"OpType=(\w{1,40})[,)]"),
    "shape": pattern(r"TensorShape=(\[[^\]]{0,200}\])"),
    "dtype": pattern(r"TensorDtypes=(\w{1,40})[,)]"),
}


class FingerprintReader(TextReader):
    """The errors of TORCH_DISTRIBUTED_DEBUG=DETAIL, which give the writer's call and a peer's."""

    triggers = ("is running collective", "is running inconsistent collective")

    def read(self, line: Line) -> int:
        sides = list(_SIDE.finditer(line.raw))
        ends = [side.start() for side in sides[1:]] + [len(line.raw)]
        for side, end in zip(sides, ends, strict=False):
            text = line.raw[side.start() : end]
            parts = ((name, part.search(text)) for name, part in _PARTS.items())
            fields = {name: found[1] for name, found in parts if found}
            is_own = not line.raw[: side.start()].lower().rstrip().endswith("but")
            fields |= {"member": side["member"], "side": "own" if is_own else "peer"}
            add = self.evidence.add_event
            add("torch.fingerprint", line.origin, line.number, side[0], **fields)
        return 0
