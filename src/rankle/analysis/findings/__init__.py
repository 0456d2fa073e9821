"""What a rule has found, as data; its order; and at last its words."""
