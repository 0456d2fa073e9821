"""Text and dump files to a `Snapshot`. One module a format."""
