"""A snapshot, indexed for the questions that analysis asks."""
