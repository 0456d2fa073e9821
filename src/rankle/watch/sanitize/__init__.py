"""A run under a sanitizer."""
