"""One page that says who is best, and how far to believe it."""
