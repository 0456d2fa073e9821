"""The readers for nccl."""
