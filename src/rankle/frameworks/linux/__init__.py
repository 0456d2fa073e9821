"""The kernel's log, and the errors of file systems, memory and name resolution."""
