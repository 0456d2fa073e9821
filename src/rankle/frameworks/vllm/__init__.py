"""vLLM, whose workers are ranks."""
