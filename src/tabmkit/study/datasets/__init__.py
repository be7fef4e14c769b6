"""Where a study's datasets come from, and what is known about them."""
