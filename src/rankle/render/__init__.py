"""`Report` to text, JSON, Markdown and a page."""
