"""DeepSpeed, whose launcher starts ranks."""
