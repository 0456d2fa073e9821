"""`rankle fuzz`: searches sequences of collectives for crashes, hangs and wrong results."""
