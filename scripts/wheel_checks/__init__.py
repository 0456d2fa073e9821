"""The parts of `scripts/check-wheels`."""
