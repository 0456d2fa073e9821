"""Engines that run one command for each node: ssh, kubectl, and any other that `--via` names."""

import re
import shlex
from collections.abc import Sequence

from rankle.cluster import fanout
from rankle.cluster.engine import Engine, Reply, split
from rankle.model.errors import RankleError

_HOST = re.compile(r"\{(?:host|node|)\}|%h")
_COMMAND = "{command}"


class Ssh(Engine):
    check = "check that `ssh NODE true` works without a prompt"

    def __init__(self, hosts: str, options: str | None) -> None:
        fanout.require("ssh", "install OpenSSH's client, or name another program with --via")
        self._nodes = fanout.expand(hosts)
        self._options = split(options, "--ssh-options") if options else []

    def nodes(self, deadline: float) -> list[str]:
        return self._nodes

    def run(self, nodes: Sequence[str], words: Sequence[str], deadline: float) -> dict[str, Reply]:
        return fanout.run_over_ssh(nodes, words, self._options, deadline)


class Template(Engine):
    """The template is split into words once, and a node's name never makes more of them."""

    def __init__(self, words: Sequence[str]) -> None:
        self._words = words

    def run(self, nodes: Sequence[str], words: Sequence[str], deadline: float) -> dict[str, Reply]:
        return fanout.run_here({node: self.command(node, words) for node in nodes}, deadline)

    def command(self, node: str, words: Sequence[str]) -> list[str]:
        filled: list[str] = []
        for word in (_HOST.sub(lambda _: node, word) for word in self._words):
            filled += words if word == _COMMAND else [word.replace(_COMMAND, shlex.join(words))]
        return filled if any(_COMMAND in word for word in self._words) else [*filled, *words]


class Via(Template):
    check = "try the --via command by hand"

    def __init__(self, template: str, hosts: str | None) -> None:
        words = split(template, "--via")
        names_host = any(map(_HOST.search, words))
        if names_host and hosts is None:
            raise RankleError("--via has a place for a node's name, so give the names with --hosts")
        if hosts is not None and not names_host:
            if any(_COMMAND in word for word in words):
                raise RankleError("--via needs {host} where a node's name goes")
            words.append("{host}")
        if not _HOST.search(words[0]):
            fanout.require(words[0], "mend --via")
        self._nodes = [words[-1]] if hosts is None else fanout.expand(hosts)
        super().__init__(words)

    def nodes(self, deadline: float) -> list[str]:
        return self._nodes


class Kube(Template):
    shares_files = False
    check = "check that the pod is running, and that `kubectl exec` is allowed"

    def __init__(self, selector: str, namespace: str | None, container: str | None) -> None:
        fanout.require("kubectl", "install it, or name another program with --via")
        if not selector.strip():
            raise RankleError("--kube needs a label selector, such as job-name=train")
        # Joined by `=`, a value cannot be taken for an option.
        self._selector = f"--selector={selector}"
        self._namespace = [f"--namespace={namespace}"] * bool(namespace)
        chosen = [f"--container={container}"] * bool(container)
        super().__init__(["kubectl", "exec", "--quiet", *self._namespace, *chosen, "{host}", "--"])

    def nodes(self, deadline: float) -> list[str]:
        command = ["kubectl", "get", "pods", *self._namespace, self._selector, "--output=name"]
        pods = [name.removeprefix("pod/") for name in fanout.output_of(command, deadline).split()]
        if not pods:
            raise RankleError(f"no pod matches {self._selector}; is --namespace needed?")
        return fanout.checked(pods)
