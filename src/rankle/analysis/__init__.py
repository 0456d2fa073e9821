"""`Snapshot` to `Report`. Pure functions: no I/O and no clock."""
