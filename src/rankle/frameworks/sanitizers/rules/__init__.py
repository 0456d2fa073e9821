"""The rules for sanitizers."""
