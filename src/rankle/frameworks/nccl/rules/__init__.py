"""The rules for nccl."""
