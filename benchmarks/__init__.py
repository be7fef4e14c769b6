"""Comparisons with peers. Run one as `python -m benchmarks.NAME --data FOLDER`."""
