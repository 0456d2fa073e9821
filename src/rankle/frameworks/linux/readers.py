"""The kernel's log."""

from rankle.readers.messages import message
from rankle.readers.node_lines import NodeReader


class KernelReader(NodeReader):
    messages = (
        message(
            "linux.oom",
            "out of memory: kill",
            r"(?P<limit>Memory cgroup )?out of memory: Kill(?:ed)? process (?P<pid>\d{1,9}) "
            r"\((?P<program>[^)]{1,40})\)(?:.{0,60}?anon-rss:(?P<used>\d{1,15})kB)?",
        ),
        message("linux.link-down", ": link down", r"mlx\d_core \S+ .{0,60}?Link down"),
        message(
            "linux.file-server",
            "not responding, ",
            r"nfs: server (?P<server>\S{1,100}) not responding, (?:still trying|timed out)",
        ),
        message(
            "linux.file-server",
            "was evicted by",
            r"LustreError: .{0,120}?client was evicted by (?P<server>[\w-]{1,100})",
        ),
        message(
            "linux.memory-error",
            "hardware memory corruption",
            r"Killing (?P<program>[^:]{1,40}):(?P<pid>\d{1,9}) due to hardware memory corruption",
        ),
    )


TEXT_READERS = (KernelReader,)
