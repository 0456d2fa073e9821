"""The rules for horovod."""
