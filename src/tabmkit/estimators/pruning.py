"""The paper's greedy selection of members (section 5.2 and appendix D.6)."""

import copy
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tabmkit.estimators.scoring import model_metric
from tabmkit.runtime import Predictor
from tabmkit.runtime.ensemble import weighted_spread
from tabmkit.runtime.network import Layer, Part

# Picking a member again only refines the weights, and could go on improving for ever.
MAX_PICKS_PER_CANDIDATE = 2


class PruningMixin:
    predictor_: Predictor

    def prune(self, X_val: Any, y_val: Any, max_members: int | None = None) -> Self:
        """A new, smaller model of the members that together score best on these rows.

        `max_members=1` gives the best single member. A calibration is discarded, and these
        rows give the new model approximate intervals or sets.
        """
        check_is_fitted(self)
        if max_members is not None and (not isinstance(max_members, Integral) or max_members < 1):
            raise ValueError(
                f"max_members must be a positive integer or None, but it is {max_members!r}."
            )
        predictor = self.predictor_
        table, truth = predictor.read_labelled(X_val, y_val)
        members = predictor.member_outputs(table)
        metric = model_metric(predictor)

        def error(prediction: np.ndarray) -> float:
            return metric.as_error(metric(truth, prediction))

        weights = select_greedily(
            np.ascontiguousarray(members.swapaxes(0, 1)),
            error,
            max_members,
            to_beat=error(predictor.member_weights @ members),
        )
        smaller = copy.copy(self)
        vars(smaller).pop("oof_predictions_", None)  # they are those of all the members
        report = {"pruned_from": predictor.n_members} | predictor.metadata.get("fit_report", {})
        marked = replace(predictor, metadata=predictor.metadata | {"fit_report": report})
        smaller.predictor_ = keep_members(marked, weights).with_held_out(
            weights @ members, weighted_spread(members, weights), truth, table
        )
        return smaller


def select_greedily(
    candidates: np.ndarray,
    error: Callable[[np.ndarray], float],
    max_members: int | None = None,
    *,
    to_beat: float = np.inf,
) -> np.ndarray:
    """Weights (n) that sum to 1, for candidates' predictions (n, rows, outputs).

    Starts from the best candidate and adds the one, new or not, that lowers the average's
    `error` most. When none does, it stops if the error is no worse than `to_beat`, and otherwise
    goes on with the best new one. Returns the best selection it met.
    """
    n = len(candidates)
    counts, total = np.zeros(n), np.zeros(candidates.shape[1:])
    best_counts, best_error, current = counts, np.inf, np.inf
    for picks in range(1, MAX_PICKS_PER_CANDIDATE * n + 1):
        is_full = np.count_nonzero(counts) >= min(n, max_members or n)
        errors = np.full(n, np.inf)
        for index in np.flatnonzero(counts) if is_full else range(n):
            errors[index] = error((total + candidates[index]) / picks)
        errors[np.isnan(errors)] = np.inf
        if errors.min() >= current:
            errors[counts > 0] = np.inf
            if best_error <= to_beat or errors.min() == np.inf:
                break
        chosen = errors.argmin()
        counts[chosen] += 1
        total += candidates[chosen]
        current = errors[chosen]
        if current < best_error:
            best_counts, best_error = counts.copy(), current
    if best_error == np.inf:
        raise ValueError(
            "The metric is undefined on the validation rows, so members cannot be compared. "
            "Pass rows that hold every class, or use another metric."
        )
    return best_counts / best_counts.sum()


def keep_members(predictor: Predictor, weights: np.ndarray) -> Predictor:
    """The model with these member weights, and no trace of the members whose weight is zero."""
    ends = np.cumsum([part.network.k for part in predictor.parts])
    parts = tuple(
        _keep_in_part(part, own)
        for part, own in zip(predictor.parts, np.split(weights, ends[:-1]), strict=True)
        if own.any()
    )
    return replace(predictor, parts=parts, calibration=None)


def _keep_in_part(part: Part, weights: np.ndarray) -> Part:
    kept = np.flatnonzero(weights)
    network = replace(
        part.network,
        blocks=tuple(_keep_in_layer(block, kept) for block in part.network.blocks),
        head=_keep_in_layer(part.network.head, kept),
    )
    return replace(part, network=network, member_weights=weights[kept])


def _keep_in_layer(layer: Layer, kept: np.ndarray) -> Layer:
    return Layer(
        weight=layer.weight[kept] if layer.weight.ndim == 3 else layer.weight,
        bias=layer.bias[kept] if layer.bias.ndim == 2 else layer.bias,
        r=None if layer.r is None else layer.r[kept],
        s=None if layer.s is None else layer.s[kept],
    )
