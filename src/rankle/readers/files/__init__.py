"""From paths to bytes, text and plain data, whatever they mean."""
