"""Decides when to capture a watched job, and what follows."""
