"""Which processes make the job, and which of them are ranks."""
