"""The papers' neural baselines: an architecture, its defaults and its spaces in each file."""
