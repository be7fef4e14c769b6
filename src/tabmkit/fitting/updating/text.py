"""A text column's word weights, learnt anew without changing what the network's inputs mean."""

import numpy as np

from tabmkit.features.bags import Bag
from tabmkit.features.statistics import Signal
from tabmkit.features.text import BagLearner
from tabmkit.tables.typed import TypedTable

# Keeps the combination small where the new inputs repeat one another, or the rows are few.
RIDGE_PER_ROW = 1e-3


def renewed_bag(old: Bag, table: TypedTable, signal: Signal, seed: int) -> tuple[Bag, np.ndarray]:
    """The bag, and the rows' own inputs, which leave out their targets.

    New topics come in another order and with other signs. So each input but the first, which is
    the text's length, is the combination of the new ones that is nearest to the old one.
    """
    learner = BagLearner(old.column, len(old.vectors), signal, seed)
    own, new = learner.fit(table), learner.bag
    before, after = (bag.transform(table)[:, 1:].astype(np.float64) for bag in (old, new))
    centred = after - after.mean(0)
    gram = centred.T @ centred + RIDGE_PER_ROW * len(table) * np.eye(after.shape[1])
    mixing = np.linalg.solve(gram, centred.T @ before)
    shift = before.mean(0) - after.mean(0) @ mixing

    _, _, centre, scale = new.scaling[:, 1:]
    mixed, mixed_centre = own[:, 1:] @ mixing + shift, (centre / scale) @ mixing - shift
    limits = mixed.min(0) + mixed_centre, mixed.max(0) + mixed_centre
    scaling = np.array([*limits, mixed_centre, np.ones_like(shift)])

    def after_length(length: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.hstack([length[:, :1], others]).astype(np.float32)

    vectors = after_length(new.vectors, (new.vectors[:, 1:] / scale) @ mixing)
    return Bag(old.column, vectors, after_length(new.scaling, scaling)), after_length(own, mixed)
