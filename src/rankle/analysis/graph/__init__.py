"""Who waits for whom, where the waits end, and whether they can ever move."""
