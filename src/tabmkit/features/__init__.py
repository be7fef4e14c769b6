"""Typed columns -> a network's inputs. `fit.py` learns an `Encoder`, and alone needs SciPy."""
