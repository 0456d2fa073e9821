"""Signals, pipes, the terminal and the preloaded library."""
