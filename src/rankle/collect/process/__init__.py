"""One process, opened and sampled, and the frameworks' probes of it."""
