"""Runs a job under watch: the wrapper, the watcher beside it, and the preloaded library."""
