"""Each objective once: what its target must be, how that is scaled, its link and its metric.

A network predicts `link.inverse(raw_prediction) * scale + offset`. The losses themselves need
torch, so they are in `backends/torch/losses.py`, under the same names.

A classifier's target `y` is class indices (rows), and a regressor's is float64 (rows, targets).
The task "multilabel" is shaped like regression: its `y` is 0 or 1 as float64 (rows, labels),
and NaN where a label is missing. `survival.py` describes its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from tabmkit.objectives import survival
from tabmkit.objectives.head import Head
from tabmkit.objectives.metrics import deviance_name, deviance_power

Scaling = tuple[np.ndarray, np.ndarray]  # each output's offset and scale

# In units of the scale. A robust loss pulls alike from any distance, and its sum stays finite.
LARGEST_TARGET = 1e15
# Under the log link, outputs count up to here, so that a mean is never zero or infinite.
LARGEST_LOG = 36.0
NORMAL_QUARTILE = 0.6745
# A target is skewed if the 90th percentile of its positive values is this many times their median.
SKEWED_RATIO = 4


@dataclass(frozen=True)
class Link:
    """From raw outputs to probabilities or scaled targets, wherever a network runs."""

    name: str
    inverse: Callable[[np.ndarray], np.ndarray]  # over the last axis; may overwrite its argument
    torch_inverse: Callable[[Any], Any] = field(compare=False)
    to_onnx: Callable[[Any, str, int], str] = field(compare=False)  # (graph, outputs, their number)
    # For reasons, unless the inverse takes each output alone or is the softmax.
    slopes: Callable[..., np.ndarray] | None = None


def _unchanged(values: Any) -> Any:
    return values


def _in_onnx(operator: str, g: Any, outputs: str, n_outputs: int) -> str:
    return g(
        operator, g("Clip", outputs, -LARGEST_LOG, LARGEST_LOG) if operator == "Exp" else outputs
    )


def _softmax(logits: np.ndarray) -> np.ndarray:
    # Classes first: NumPy reduces a short last axis one row at a time.
    by_class = logits.transpose(-1, *range(logits.ndim - 1))
    shifted = by_class.copy()
    shifted -= shifted.max(axis=0)
    np.exp(shifted, out=shifted)
    np.divide(shifted, shifted.sum(axis=0), out=by_class)
    return logits


def _exp(outputs: np.ndarray) -> np.ndarray:
    return np.exp(outputs.clip(-LARGEST_LOG, LARGEST_LOG))


def _torch_exp(outputs: Any) -> Any:
    return outputs.clamp(-LARGEST_LOG, LARGEST_LOG).exp()


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + _exp(-logits))


IDENTITY = Link("identity", _unchanged, _unchanged, partial(_in_onnx, "Identity"))
MULTINOMIAL_LOGIT = Link(
    "softmax", _softmax, methodcaller("softmax", -1), partial(_in_onnx, "Softmax")
)
LOG = Link("log", _exp, _torch_exp, partial(_in_onnx, "Exp"))
LOGIT = Link("sigmoid", _sigmoid, methodcaller("sigmoid"), partial(_in_onnx, "Sigmoid"))
HAZARDS = Link(
    "hazards", survival.predict, survival.torch_predict, survival.onnx_predict, survival.slopes
)
LINKS = {link.name: link for link in (IDENTITY, MULTINOMIAL_LOGIT, LOG, LOGIT, HAZARDS)}


def standard_scaling(y: np.ndarray, sample_weight: np.ndarray | None) -> Scaling:
    """The mean and standard deviation. A constant target has scale 0, and is predicted exactly."""
    low, width = y.min(0), np.ptp(y, axis=0)
    # Within [0, 1] first, where neither a large offset nor a square can lose anything.
    unit = (y - low) / np.where(width, width, 1)
    mean = np.average(unit, axis=0, weights=sample_weight)
    variance = np.average(np.square(unit - mean), axis=0, weights=sample_weight)
    return low + mean * width, np.sqrt(variance) * width


def robust_scaling(y: np.ndarray, sample_weight: np.ndarray | None) -> Scaling:
    """The median, and a spread that a few extreme values cannot move."""
    median = _quantile(y, 0.5, sample_weight)
    return median, np.array([_spread(each, sample_weight) for each in np.abs(y - median).T])


def log_scaling(y: np.ndarray, sample_weight: np.ndarray | None) -> Scaling:
    """Puts the median at 1. If there are zeros, they go a little above 0, to have a logarithm."""
    offset = np.zeros(y.shape[1])
    for at in np.flatnonzero(~y.all(0) & y.any(0)):
        offset[at] = -_quantile(y[y[:, at] > 0, at], 0.1, None)
    return offset, _quantile(y, 0.5, sample_weight) - offset


def _is_skewed(values: np.ndarray) -> bool:
    if values.min() < 0 or not values.any():
        return False
    median, high = _quantile(values[values > 0], [0.5, 0.9], None)
    return bool(high > SKEWED_RATIO * median)


def mean_scaling(y: np.ndarray, sample_weight: np.ndarray | None) -> Scaling:
    """Puts the mean at 1, where a log link starts."""
    mean = np.average(y, axis=0, weights=sample_weight)
    return np.zeros(len(mean)), np.where(mean, mean, 1)


def unit_scaling(y: np.ndarray, sample_weight: np.ndarray | None) -> Scaling:
    return np.zeros(y.shape[1]), np.ones(y.shape[1])


def _spread(distances: np.ndarray, sample_weight: np.ndarray | None) -> float:
    """For normal values, their standard deviation. Those at the median are left out, as a target
    may be mostly zero."""
    is_off = distances > 0
    if not is_off.any():
        return 0.0
    weights = None if sample_weight is None else sample_weight[is_off]
    return float(_quantile(distances[is_off], 0.5, weights)) / NORMAL_QUARTILE


def _quantile(y: np.ndarray, levels: Any, sample_weight: np.ndarray | None) -> np.ndarray:
    return np.quantile(y, levels, axis=0, weights=sample_weight, method="inverted_cdf")


def _any_target(y: np.ndarray) -> None:
    pass


def _single_target(y: np.ndarray) -> None:
    if y.shape[1] > 1:
        raise ValueError("A quantile loss takes a single target. Fit one model for each.")


def _some_positive(y: np.ndarray) -> None:
    if not y.any(0).all():
        raise ValueError("A target is zero in every row, but this loss predicts a positive mean.")


@dataclass(frozen=True)
class Objective:
    name: str
    task: str  # "classification", "multilabel", "regression" or "survival"
    default_metric: str
    link: Link = IDENTITY
    scaling: Callable[[np.ndarray, np.ndarray | None], Scaling] | None = standard_scaling
    check_target: Callable[[np.ndarray], None] = _any_target  # raises a ValueError
    quantiles: tuple[float, ...] = ()  # increasing; each has an output
    domain: str = "real"  # of a regression target; or "non-negative", or "positive"
    power: float = 0.0  # of a deviance
    is_unscaled: bool = False  # a function that takes targets as they are
    function: Callable[..., Any] | None = None  # the user's, as the loss
    head: Head | None = None  # set for one network, if its outputs pass through one
    units: tuple[float, ...] = (1.0,)  # what a head's outputs are multiplied by for the loss
    # What held-out errors give: "intervals" or "sets".
    covers_with: str | None = "intervals"
    baseline: str = "the mean"  # `constant_prediction` in words
    labels: Callable[[np.ndarray], np.ndarray] = _unchanged  # for the loss, without a scaling
    # (y, weights, n_outputs) -> the best constant outputs, if they lie far from a network's zeros
    start: Callable[[np.ndarray, np.ndarray | None, int], np.ndarray] | None = None

    @property
    def has_classes(self) -> bool:
        """Whether a row's target is one class, and the outputs are all classes' logits."""
        return self.task == "classification"

    def head_for(self, n_outputs: int, n_ramps: int) -> Head:
        return Head(n_outputs, 1 if self.has_classes else n_outputs, n_ramps)

    @property
    def is_robust(self) -> bool:
        """Whether an extreme target pulls no harder than any other that is far off."""
        return self.scaling in (robust_scaling, log_scaling)

    def suited_to(self, y: np.ndarray) -> "Objective":
        """Medians and quantiles of a skewed target are learnt as those of its logarithm, which
        are the same values. On a linear scale, its small values would drown in the network's noise.
        """
        if (self.name == "mae" or self.quantiles) and all(map(_is_skewed, y.T)):
            return replace(self, link=LOG, scaling=log_scaling)
        return self

    def fit_scaling(
        self, y: np.ndarray, sample_weight: np.ndarray | None, n_outputs: int = 0
    ) -> Scaling:
        """The offset and the scale of each class, target or quantile."""
        if self.scaling is None:
            return np.zeros(n_outputs), np.ones(n_outputs)
        offset, scale = self.scaling(y, sample_weight)
        repeats = len(self.quantiles) or 1
        return offset.repeat(repeats), scale.repeat(repeats)

    def scale_target(self, y: np.ndarray, offset: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The target as the loss sees it."""
        if self.scaling is None:
            return self.labels(y)
        offset, scale = offset[: y.shape[1]], scale[: y.shape[1]]
        scaled = (y - offset) / np.where(scale, scale, 1)
        if self.scaling is log_scaling:
            scaled = np.log(scaled.clip(min=1 / LARGEST_TARGET))
        return scaled.clip(-LARGEST_TARGET, LARGEST_TARGET).astype(np.float32)

    def unscale(self, values: np.ndarray, offset: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return values if self.scaling is None else values * scale + offset

    def predict(
        self, raw_prediction: np.ndarray, offset: np.ndarray, scale: np.ndarray
    ) -> np.ndarray:
        """Probabilities or target units (..., outputs). May overwrite `raw_prediction`."""
        return self.unscale(self.link.inverse(raw_prediction), offset, scale)

    def constant_prediction(
        self, y: np.ndarray, sample_weight: np.ndarray | None, n_outputs: int = 0
    ) -> np.ndarray:
        """The baseline without features (outputs): class shares, means, medians or quantiles."""
        if self.start is not None:
            return self.link.inverse(self.start(y, sample_weight, n_outputs))
        if self.has_classes:
            totals = np.bincount(y, sample_weight, n_outputs)
            return totals / totals.sum()
        if self.quantiles:
            return _quantile(y[:, 0], self.quantiles, sample_weight)
        if self.is_robust:
            return _quantile(y, 0.5, sample_weight)
        return np.ma.filled(np.ma.average(np.ma.masked_invalid(y), 0, sample_weight), 0)


def _deviance(name: str, power: float) -> Objective:
    domain = "positive" if power == 2 else "non-negative"
    return Objective(
        name,
        "regression",
        deviance_name(power),
        LOG,
        mean_scaling,
        _some_positive,
        domain=domain,
        power=power,
    )


_of_classes = partial(Objective, scaling=None, covers_with="sets", baseline="the class shares")

# A task's first is its default.
OBJECTIVES = {
    objective.name: objective
    for objective in (
        _of_classes("log_loss", "classification", "log_loss", MULTINOMIAL_LOGIT),
        _of_classes("brier", "classification", "brier", MULTINOMIAL_LOGIT),
        Objective("mse", "regression", "rmse"),
        Objective("mae", "regression", "mae", scaling=robust_scaling),
        Objective("huber", "regression", "mae", scaling=robust_scaling),
        Objective(
            "quantile", "regression", "pinball", scaling=robust_scaling, check_target=_single_target
        ),
        _deviance("poisson", 1.0),
        _deviance("gamma", 2.0),
        _deviance("tweedie", 1.5),
        Objective(
            "survival",
            "survival",
            "survival_log_loss",
            HAZARDS,
            scaling=None,
            covers_with=None,
            baseline="the survival curve",
            labels=survival.labels,
            start=survival.start_outputs,
        ),
    )
}
# What the loss "log_loss" means for several labels.
MULTILABEL = Objective(
    "binary_cross_entropy",
    "multilabel",
    "log_loss",
    LOGIT,
    unit_scaling,
    covers_with=None,
    baseline="each label's share",
)


def objectives_for(task: str) -> list[Objective]:
    return [each for each in (*OBJECTIVES.values(), MULTILABEL) if each.task == task]


def default_objective(task: str, quantiles: Sequence[float] = ()) -> Objective:
    if quantiles:
        return replace(
            OBJECTIVES["quantile"], quantiles=tuple(quantiles), baseline="the target's quantiles"
        )
    return objectives_for(task)[0]


def get_objective(loss: str | Callable[..., Any], task: str) -> Objective:
    """What `loss=` asks for."""
    if task == "survival" and loss != "survival":
        raise ValueError("A survival model has one loss, its likelihood. Leave loss unset.")
    if callable(loss):
        suited = _suited_to_function(loss, task)
        return replace(suited, name="custom", default_metric="loss", function=loss)
    if task == "multilabel":
        if loss != "log_loss":
            raise ValueError(f"A multilabel target takes 'log_loss' or a function, not {loss!r}.")
        return MULTILABEL
    if task == "regression" and loss.partition(":")[0] == "tweedie":
        return _deviance("tweedie", deviance_power(loss) or 0)
    if task == "regression" and loss.startswith("quantile"):
        return default_objective(task, _quantile_levels(loss))
    known = [objective.name for objective in objectives_for(task)]
    if loss not in known:
        names = ", ".join(known).replace("quantile", "quantile:LEVEL")
        names = names.replace("tweedie", "tweedie:POWER")
        raise ValueError(f"Unknown {task} loss {loss!r}. Use a callable or: {names}.")
    return OBJECTIVES[loss]


def _suited_to_function(loss: Callable[..., Any], task: str) -> Objective:
    """The task's link and scaling, unless the function has the attribute `link`."""
    if (link := getattr(loss, "link", None)) is None:
        return default_objective(task)
    if task != "regression" or link not in ("identity", "log"):
        raise ValueError(
            f"The loss function has the attribute link={link!r}. A regressor's may have 'identity' "
            "or 'log'. A classifier's always gets logits, and has none."
        )
    return replace(OBJECTIVES["poisson" if link == "log" else "mse"], is_unscaled=True)


def _quantile_levels(loss: str) -> tuple[float, ...]:
    try:
        levels = tuple(float(level) for level in loss.partition(":")[2].split(","))
    except ValueError:
        levels = ()
    if not levels or not all(0 < level < 1 for level in levels):
        raise ValueError(
            f"loss={loss!r} needs levels between 0 and 1, as in 'quantile:0.9' or "
            "'quantile:0.1,0.5,0.9'."
        )
    if list(levels) != sorted(set(levels)):
        raise ValueError(f"The levels of loss={loss!r} must increase from left to right.")
    return levels
