"""Fails with secrets in a child's arguments, its source and its output, and echoes each bare."""

import subprocess
import sys

SERVICE_KEY: bytes = b"Sr4-in-the-source"
ONLY_PRINTED = "-".join(["Pr6", "only", "printed"])
IN_A_LIST = "-".join(["Ls8", "in", "a", "list"])

print(f"db_password={ONLY_PRINTED}", IN_A_LIST, SERVICE_KEY.decode(), flush=True)
echoes = [ONLY_PRINTED, SERVICE_KEY.decode(), *sys.argv[2:]]
subprocess.run(["false", *echoes, "--token", IN_A_LIST, "\x9b"], check=True)
