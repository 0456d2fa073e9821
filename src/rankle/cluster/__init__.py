"""One snapshot of a job that spans nodes: a collector on each, and their parts merged."""
