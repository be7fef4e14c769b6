"""Split conformal prediction: held-out errors turned into intervals and sets."""

import math
import warnings
from dataclasses import dataclass
from numbers import Real

import numpy as np

from tabmkit.io.names import listing
from tabmkit.runtime.noise import NoiseModel


@dataclass(frozen=True)
class Calibration:
    """Scores of held-out rows: |error| / scale, or 1 - the true class's probability."""

    scores: np.ndarray  # float64 (rows, targets), each column sorted; one column for classes
    guaranteed: bool  # the rows played no part in fitting
    noise: tuple[NoiseModel, ...] = ()  # one per regression target
    classes: np.ndarray | None = None  # int32 (rows): each score's true class, where it is known

    def threshold(self, coverage: float) -> np.ndarray:
        n_rows = len(self.scores)
        if (rank := _rank(n_rows, coverage)) > n_rows:
            raise ValueError(
                f"A coverage of {coverage} needs at least {_rows_needed(coverage)} held-out rows, "
                f"but the model has {n_rows}. Ask for less, or call calibrate with more rows."
            )
        return self.scores[rank - 1]

    def class_thresholds(self, coverage: float, labels: np.ndarray) -> np.ndarray:
        """A threshold for each class, from its own rows. With too few, it is in every set."""
        if self.classes is None:
            raise ValueError(
                "This model did not keep the classes of its held-out rows, so it cannot cover each "
                "separately. Call calibrate, or run tabmkit calibrate, on rows that fit never saw."
            )
        counts = np.bincount(self.classes, minlength=len(labels))
        ranks = np.array([_rank(count, coverage) for count in counts.tolist()])
        by_class = self.scores[np.argsort(self.classes, kind="stable"), 0]
        thresholds, has_enough = np.full(len(labels), np.inf), ranks <= counts
        thresholds[has_enough] = by_class[(counts.cumsum() - counts + ranks - 1)[has_enough]]
        if not has_enough.all():
            warnings.warn(
                f"A coverage of {coverage} needs at least {_rows_needed(coverage)} held-out rows "
                f"of each class. With fewer, {listing(labels[~has_enough].tolist())} must be in "
                "every set. Ask for less, or calibrate on more rows.",
                stacklevel=3,
            )
        return thresholds


def _rank(n_rows: int, coverage: float) -> int:
    if not isinstance(coverage, Real) or not 0 < coverage < 1:
        raise ValueError(f"coverage must lie between 0 and 1, such as 0.9, but it is {coverage!r}.")
    # Rounded first, because 0.9 * 110 is a hair above 99 in floating point.
    return max(1, math.ceil(round((n_rows + 1) * coverage, 9)))


def _rows_needed(coverage: float) -> int:
    return math.ceil(round(coverage / (1 - coverage), 6))


def calibrate_classes(
    y_true: np.ndarray, probabilities: np.ndarray, guaranteed: bool
) -> Calibration:
    scores = 1 - probabilities[np.arange(len(y_true)), y_true].astype(np.float64)
    order = np.argsort(scores, kind="stable")
    return Calibration(scores[order, None], guaranteed, classes=y_true[order].astype(np.int32))


def class_sets(probabilities: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    """The likeliest class is always in: an empty set helps nobody."""
    sets = 1 - probabilities <= threshold
    sets[np.arange(len(sets)), probabilities.argmax(axis=1)] = True
    return sets
