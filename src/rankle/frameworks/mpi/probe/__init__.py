"""The probe for mpi."""
