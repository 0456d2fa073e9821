"""The rules for mpi."""
