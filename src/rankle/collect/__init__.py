"""Live processes to a `Snapshot`. The only code that touches /proc or ptrace."""
