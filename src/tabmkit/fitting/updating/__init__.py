"""Updating a model: the choice of a way, training further, and what is carried over."""
