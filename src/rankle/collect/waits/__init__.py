"""What a thread is blocked on, and who could end that."""
