"""Models that other libraries implement."""
