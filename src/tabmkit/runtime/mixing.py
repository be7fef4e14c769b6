"""A network's contrasts at points that take one column from a row and the other from elsewhere.

Explanations let an input of two columns move halfway with each. For a contrast that would blame
an ordinary income for a huge debt, so they add what is computed here.
"""

from dataclasses import replace

import numpy as np

from tabmkit.features.numbers import Curve
from tabmkit.network.forward import apply
from tabmkit.runtime.pipeline import Pipeline, Points
from tabmkit.tables import Schema


class Mixer:
    """For a pipeline that has contrasts."""

    def __init__(self, schema: Schema, part: Pipeline) -> None:
        encoder, embedding = part.encoder, part.network.spec.embedding
        self.contrasts, self.n_numbers = encoder.blocks["contrasts"], schema.n_numbers
        placed = [*zip(encoder.features, (each.start for each in encoder.slices), strict=True)]
        self.curves = {f.columns[0]: (f, at) for f, at in placed if isinstance(f, Curve)}
        places = np.array([at for f, at in placed if f.name == "contrasts"])
        owners = {slot: at for at, column in enumerate(schema.used) for slot in column.numbers}
        # (2, contrasts): each one's first and second column, among the used ones
        self.columns = np.array([[owners[slot] for slot in f.columns] for f in self.contrasts]).T

        weights = part.network.under("embedding")
        weights = {n: w if n in embedding.shared else w[places] for n, w in weights.items()}
        edges = tuple(embedding.edges[at] for at in places) if embedding.edges else ()
        self.embed = replace(embedding, n_features=len(places), edges=edges).to_numpy(weights)
        self.inputs = embedding.width * places[:, None] + np.arange(embedding.width)
        first = part.network.layers()[0]._replace(bias=np.zeros(1, np.float32))
        units = np.equal.outer(self.inputs.ravel(), np.arange(part.network.spec.d_in))
        # (k, contrasts, embedded inputs, width): what each input adds to the first block
        self.slopes = apply(first, units[None].astype(np.float32)).reshape(
            part.network.k, *self.inputs.shape, -1
        )

    def numbers_at(self, centres: Points) -> np.ndarray:
        """The numbers whose curves give the centres' inputs, as far as contrasts read them."""
        numbers = np.zeros((len(centres.numeric), self.n_numbers))
        for slot in {slot for contrast in self.contrasts for slot in contrast.columns}:
            curve, at = self.curves[slot]
            numbers[:, slot] = np.interp(centres.numeric[:, at], curve.values, curve.knots)
        return numbers

    def mixed(self, own: np.ndarray, other: np.ndarray) -> np.ndarray:
        """The inputs (rows, 2, contrasts, embedded inputs) if only the first column has its `own`
        number, and if only the second has. `other` has as many rows, or one."""
        values = [
            np.hstack([f.between(a[:, f.columns[0]], b[:, f.columns[1]]) for f in self.contrasts])
            for a, b in ((own, other), (other, own))
        ]
        return np.stack([self.embed(each.astype(np.float32)) for each in values], axis=1)

    def steps(self, mixed: np.ndarray, halfway: np.ndarray, is_own: np.ndarray) -> np.ndarray:
        """What the first block lacks (k, rows, points, width), where `is_own` (rows or 1, points,
        used columns) says which columns a point takes from its row.

        `halfway` (rows, contrasts, embedded inputs) lies between the row's inputs and the other's.
        """
        has = is_own[..., self.columns]
        is_alone = (has & ~has[..., ::-1, :])[..., None]
        excess = (is_alone * (mixed - halfway[:, None])[:, None]).sum(axis=2)
        k, *_, width = self.slopes.shape
        return excess.reshape(*excess.shape[:2], -1) @ self.slopes.reshape(k, 1, -1, width)

    def transfers(self, mixed: np.ndarray, slopes: np.ndarray, n_columns: int) -> np.ndarray:
        """Effects (rows, used columns) that add up to zero, given the slopes in the first block
        (k, rows, width). They make each pair's two shares its Shapley values."""
        by_input = (slopes @ self.slopes.reshape(len(slopes), -1, slopes.shape[-1]).mT).sum(axis=0)
        moved = (mixed[:, 0] - mixed[:, 1]) / 2
        firsts, seconds = np.equal.outer(self.columns, np.arange(n_columns)) * 1.0
        return (by_input.reshape(moved.shape) * moved).sum(axis=-1) @ (firsts - seconds)
