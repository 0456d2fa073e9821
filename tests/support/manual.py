"""The commands that the manual shows."""

import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
_FOR_CLUSTERS = re.compile(r"--(slurm|hosts|kube|ray)\b|^srun ")


def _commands():
    for page in PAGES:
        for block in re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
            # A tutorial that builds an old release is a case of the corpus.
            # A whole script has a test of its own.
            if "corpus/build" not in block and not block.startswith("#!"):
                yield from (line.partition(" #")[0].strip() for line in block.splitlines())


COMMANDS = list(dict.fromkeys(_commands()))
ON_A_CLUSTER = list(filter(_FOR_CLUSTERS.search, COMMANDS))
ON_ONE_HOST = [
    c for c in COMMANDS if c.startswith(("rankle ", "pytest ", "py-spy ")) and c not in ON_A_CLUSTER
]
