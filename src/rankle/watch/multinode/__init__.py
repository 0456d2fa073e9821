"""The watchers of a job that spans nodes, joined."""
