"""A row of the table of parameters, and the ways to draw start values."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

Weights = dict[str, np.ndarray]
Start = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
# Muon takes a "matrix", and AdamW the rest. The steps of "bins" have a decay of their own.
Role = Literal["matrix", "decayed", "bins", "undecayed"]


class Parameter(NamedTuple):
    name: str
    shape: tuple[int, ...]
    role: Role
    start: Start
    is_per_member: bool = False  # whether its first axis is the members'


def uniform(fan_in: int) -> Start:
    return lambda rng, shape: (2 * rng.random(shape, np.float32) - 1) * max(fan_in, 1) ** -0.5


def truncated_normal(scale: float) -> Start:
    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        normal = rng.normal(size=shape)
        while (is_outside := np.abs(normal) > 3).any():
            normal[is_outside] = rng.normal(size=is_outside.sum())
        return normal * scale

    return draw


def constant(value: float | np.ndarray) -> Start:
    return lambda rng, shape: np.broadcast_to(value, shape)


def same_for_all_members(start: Start) -> Start:
    return lambda rng, shape: np.broadcast_to(start(rng, shape[1:]), shape)


def same_within_features(start: Start, widths: list[int]) -> Start:
    return lambda rng, shape: start(rng, (shape[0], len(widths))).repeat(widths, axis=1)


def signs(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.integers(2, size=shape) * 2.0 - 1


def normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.normal(size=shape)
