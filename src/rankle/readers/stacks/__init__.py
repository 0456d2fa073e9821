"""Stack dumps: gdb, py-spy, pystack and faulthandler."""
