"""Text and dump files to a `Snapshot`. What is particular to a framework comes from its folder."""
