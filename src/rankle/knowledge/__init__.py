"""What frames, messages and settings mean. One module a library; `catalog` joins them."""
