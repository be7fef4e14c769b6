"""Typed columns -> a network's inputs. `encoder.py` is the way in, and lists the blocks."""
