"""One process, opened and sampled."""
