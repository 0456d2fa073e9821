import os
import shutil
import tempfile

import pytest
from hosts import NODES, Hosts, torchrun_node


@pytest.fixture
def hosts():
    if os.geteuid() or not shutil.which("ip"):
        pytest.fail("these tests make network namespaces: they need root and iproute2")
    # Its path is short, since daemons make sockets in it.
    with tempfile.TemporaryDirectory() as folder, Hosts(folder) as made:
        yield made


@pytest.fixture
def start_on(hosts, start):
    def start_job(host, command, environment=()):
        variables = {"GLOO_SOCKET_IFNAME": "eth0"} | dict(environment)
        return start(hosts.on(host, *command), environment=variables)

    return start_job


@pytest.fixture
def two_nodes(start_on):
    """Starts a scenario under torchrun on both nodes, and waits until it is at its fault."""

    def launch(script, *arguments, wrapper=(), ranks=1, **options):
        jobs = [
            start_on(
                node, [*wrapper, *torchrun_node(n, script, *arguments, ranks=ranks, **options)]
            )
            for n, node in enumerate(NODES)
        ]
        for job in jobs:
            job.wait_ready(ranks)
        return jobs

    return launch
