"""The files that Rankle writes."""
