"""Temporary tensors that are allocated once."""

from torch import Tensor


class Scratch:
    """Fresh tensors go back to the system after each step, and faulting their pages in again
    takes several times as long as the arithmetic on them."""

    def __init__(self, like: Tensor) -> None:
        self.like = like
        self.tensors: dict[tuple[str, tuple[int, ...]], Tensor] = {}

    def __call__(self, name: str, *shape: int) -> Tensor:
        """Uninitialised, and the same memory for the same name and shape."""
        if (name, shape) not in self.tensors:
            self.tensors[name, shape] = self.like.new_empty(shape)
        return self.tensors[name, shape]
