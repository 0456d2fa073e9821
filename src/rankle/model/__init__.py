"""Typed, immutable data: what was seen (`Snapshot`) and what it means (`Report`)."""
