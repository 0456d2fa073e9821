"""The table of what each rank has issued, and the one matcher that pairs it up."""
