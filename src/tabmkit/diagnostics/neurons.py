"""The share of neurons that no row activates (section 5.4)."""

from collections import defaultdict
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from tabmkit.diagnostics.explanation import activations
from tabmkit.pages.canvas import BLUE, Figure, new_figure
from tabmkit.runtime import Predictor
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables import TypedTable
from tabmkit.tables.profile import sample_rows

PAPER_ROWS = 2048


@dataclass(frozen=True)
class DeadNeurons:
    """The share of neurons that no row activates.

    Attributes
    ----------
    share : float
        Among all the model's neurons.
    by_block : tuple of float
        Among those of each block.
    """

    share: float
    by_block: tuple[float, ...]

    def plot(self) -> Figure:
        """Plots each block's share as a bar.

        Returns
        -------
        matplotlib.figure.Figure
        """
        figure, (panel,) = new_figure(("block", "share of dead neurons"))
        blocks = [str(number) for number in range(1, len(self.by_block) + 1)]
        panel.bar_label(panel.bar(blocks, self.by_block, 0.6, color=BLUE), fmt="%.2f")
        panel.set_ylim(0, max(0.1, *self.by_block) * 1.15)
        return figure


def dead_neurons(model: BaseEstimator, X: Any, *, max_rows: int = PAPER_ROWS) -> DeadNeurons:
    """Counts the neurons that stay at zero on every row, in every member that shares them.

    Parameters
    ----------
    model : TabMClassifier or TabMRegressor
        A fitted model.
    X : array-like or frame
        The rows that it was fitted on.
    max_rows : int, default=2048
        A larger table is sampled, as in the paper. Fewer rows make more neurons look dead.

    Returns
    -------
    DeadNeurons
        Has `share`, `by_block` and `plot()`.
    """
    check_is_fitted(model)
    check_scalar(max_rows, "max_rows", Integral, min_val=1)
    table = model.predictor_.schema.read(X)
    if not len(table):
        raise ValueError("X has no rows. Pass the rows that the model was fitted on.")
    return count_dead(model.predictor_, table, max_rows)


def count_dead(predictor: Predictor, table: TypedTable, max_rows: int = PAPER_ROWS) -> DeadNeurons:
    table = table.take(sample_rows(len(table), max_rows))
    found = defaultdict(list)
    for pipeline in predictor.parts:
        for block, is_dead in enumerate(_dead_by_block(pipeline, table)):
            found[block].append(is_dead)
    blocks = [np.concatenate(block) for block in found.values()]
    return DeadNeurons(float(np.concatenate(blocks).mean()), tuple(float(b.mean()) for b in blocks))


def _dead_by_block(pipeline: Pipeline, table: TypedTable) -> list[np.ndarray]:
    spec = pipeline.network.spec
    active = np.zeros((spec.n_blocks, spec.k, spec.d_block), bool)
    for _, outputs in activations(pipeline, table):
        active |= [output.any(axis=1) for output in outputs]
    # Members that share a weight share its neurons; packed members share none.
    return [~np.ravel(block if spec.variant == "packed" else block.any(axis=0)) for block in active]
