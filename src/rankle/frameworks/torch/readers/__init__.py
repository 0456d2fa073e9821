"""The readers for torch."""
