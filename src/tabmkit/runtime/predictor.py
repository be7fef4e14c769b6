"""A trained model that predicts from raw rows."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from tabmkit.runtime import conformal
from tabmkit.runtime.blocks import map_blocks
from tabmkit.runtime.conformal import Calibration
from tabmkit.runtime.ensemble import Ensemble, Forward, Summary, weighted_spread
from tabmkit.runtime.forward import Kernel
from tabmkit.runtime.network import Part
from tabmkit.tables import Schema, Target
from tabmkit.tables.typed import TypedTable

# In float32 the last digits of a product depend on the batch's shape. scikit-learn expects
# 1e-7 of float64 arrays, and for this many rows double precision costs little.
MAX_DOUBLE_ROWS = 32
# Learning interval widths takes time in proportion to rows times targets.
MAX_HELD_OUT_CELLS = 10_000
MIN_HELD_OUT_ROWS = 1000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Predictor:
    """A trained model that needs neither torch nor scikit-learn. Threads may share one.

    Get it from `Predictor.load(path)` or a fitted estimator's `predictor_`. Every method takes
    one record (a dict), a list of records, a frame or an array, and returns a row for each.
    """

    schema: Schema
    target: Target
    parts: tuple[Part, ...]
    metadata: dict[str, Any] = field(default_factory=dict)
    quantiles: tuple[float, ...] = ()
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(self.parts))
        object.__setattr__(self, "quantiles", tuple(sorted(map(float, self.quantiles))))

    def __getstate__(self) -> dict[str, Any]:
        return {stored.name: getattr(self, stored.name) for stored in fields(self)}

    def __repr__(self) -> str:
        return (
            f"<Predictor: {self.target.task} from {len(self.schema.columns)} columns, "
            f"{self.n_members} members>"
        )

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Predictor":
        """Reads a model file. No code in the file is ever run."""
        from tabmkit.runtime.model_file import read_model

        return cls(**read_model(path))

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the model file. An existing file is replaced only by a complete one."""
        from tabmkit.runtime.model_file import write_model

        write_model(self, path)

    def to_onnx(self, path: str | PathLike[str]) -> None:
        """Writes the whole pipeline, from raw columns to predictions, as an ONNX model."""
        from tabmkit.runtime.onnx_export import write_onnx

        write_onnx(self, path)

    @property
    def n_members(self) -> int:
        return len(self.member_weights)

    @cached_property
    def member_weights(self) -> np.ndarray:
        """Each member's share of the prediction; they sum to 1."""
        weights = np.concatenate([part.member_weights for part in self.parts], dtype=np.float64)
        weights.flags.writeable = False
        return weights

    @property
    def is_calibrated(self) -> bool:
        """Whether intervals and sets carry the conformal guarantee."""
        return self.calibration is not None and self.calibration.guaranteed

    @property
    def predicts_scalars(self) -> bool:
        """Internal: whether a row's output is one number, which then has no axis of its own."""
        if self.quantiles:
            return len(self.quantiles) == 1
        return self.target.task == "regression" and self.target.is_vector

    def predict(self, X: Any) -> np.ndarray:
        """Labels, or values: (rows), (rows, targets) or sorted (rows, quantiles)."""
        if self.target.classes is not None:
            likeliest = self._summarise(X, lambda *chunk: self._average(*chunk).argmax(axis=1))
            return self.target.classes[likeliest]
        average = self._summarise(X, self._average)
        return self._like_y(np.sort(average) if self.quantiles else average)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities (rows, classes), in the order of `target.classes`."""
        self._require("classification", "predict_proba", instead="predict")
        return self._summarise(X, self._average)

    def predict_members(self, X: Any) -> np.ndarray:
        """Each member's prediction: (rows, members[, classes, targets or quantiles])."""
        return self._like_y(self._summarise(X, lambda members, _: members))

    def predict_spread(self, X: Any) -> np.ndarray:
        """The members' standard deviation: (rows[, classes, targets or quantiles])."""
        weights = self.member_weights
        return self._like_y(
            self._summarise(X, lambda members, _: weighted_spread(members, weights))
        )

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Lower and upper bounds: (rows, 2), or (rows, targets, 2) if y was two-dimensional."""
        self._require("regression", "predict_interval", instead="predict_set")
        threshold = self._threshold(coverage)

        def bounds(members: np.ndarray, table: TypedTable) -> np.ndarray:
            centre, scale = self._centre_and_scale(members, table)
            return np.stack([centre - threshold * scale, centre + threshold * scale], axis=-1)

        intervals = self._summarise(X, bounds)
        return intervals[:, 0] if self.target.is_vector or self.quantiles else intervals

    def predict_set(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Which classes each row might have: boolean (rows, classes), never empty."""
        self._require("classification", "predict_set", instead="predict_interval")
        threshold = self._threshold(coverage)
        return self._summarise(
            X, lambda *chunk: conformal.class_sets(self._average(*chunk), threshold)
        )

    def calibrated(self, X: Any, y: Any) -> "Predictor":
        """A copy whose intervals or sets are calibrated on rows that fitting never saw."""
        table, truth = self.read_labelled(X, y)
        if self.target.task == "classification":
            probabilities = self._single.summarise(table, self._average)
            return replace(
                self, calibration=conformal.calibrate_classes(probabilities, truth, True)
            )
        centre, scale = self._single.summarise(
            table, lambda *chunk: np.stack(self._centre_and_scale(*chunk), axis=1)
        ).swapaxes(0, 1)
        scores = np.sort(np.abs(truth - centre) / scale, axis=0)
        noise = conformal.noise_models(self.calibration, len(self.target.names))
        return replace(self, calibration=Calibration(scores, True, noise))

    def with_held_out(
        self,
        prediction: np.ndarray,
        spread: np.ndarray,
        truth: np.ndarray,
        table: TypedTable | None = None,
    ) -> "Predictor":
        """Internal: a copy with approximate intervals or sets, from validation rows.

        Given the rows' `table`, interval widths learn from their columns as well, and the
        spread is computed from it instead of read from `spread`.
        """
        if len(truth) == 0:
            return replace(self, calibration=None)
        limit = max(MIN_HELD_OUT_ROWS, MAX_HELD_OUT_CELLS // len(self.target.names))
        rows = np.sort(np.random.default_rng(0).permutation(len(truth))[:limit])
        prediction, truth = prediction[rows].astype(np.float64), truth[rows]
        if self.target.task == "classification":
            return replace(self, calibration=conformal.calibrate_classes(prediction, truth, False))
        if table is None:
            spread = spread[rows].astype(np.float64)
        else:
            table = table.take(rows)
            spread = self._single.summarise(table, self._spread_within_parts)
        centre, spread = self._interval_basis(prediction, spread)
        return replace(self, calibration=conformal.learn_widths(centre, spread, truth, table))

    def read_labelled(self, X: Any, y: Any) -> tuple[TypedTable, np.ndarray]:
        """Internal: typed rows and their encoded truth."""
        table, truth = self.schema.read(X), self.target.read(y)
        if len(table) != len(truth) or not len(table):
            raise ValueError(
                f"X has {len(table)} rows and y has {len(truth)}. "
                "Pass at least one row, and one target for each."
            )
        return table, truth

    def member_outputs(self, table: TypedTable) -> np.ndarray:
        """Internal: probabilities or target units (rows, members, outputs)."""
        return self._single.summarise(table, lambda members, _: members)

    @cached_property
    def _single(self) -> Ensemble:
        return self._ensemble(np.float32)

    @cached_property
    def _double(self) -> Ensemble:
        return self._ensemble(np.float64)

    def _ensemble(self, dtype: type[np.floating]) -> Ensemble:
        kernels = [self._kernel(part, dtype) for part in self.parts]
        return Ensemble(self.parts, self.target.task == "classification", kernels)

    def _kernel(self, part: Part, dtype: type[np.floating]) -> Forward:
        return Kernel(part.network, part.encoder.cardinalities, dtype)

    def _summarise(self, X: Any, summary: Summary) -> np.ndarray:
        is_double = isinstance(X, np.ndarray) and X.dtype == np.float64 and X.ndim == 2
        ensemble = self._double if is_double and len(X) <= MAX_DOUBLE_ROWS else self._single
        return map_blocks(self.schema, X, lambda table: ensemble.summarise(table, summary))

    def _average(self, members: np.ndarray, _: TypedTable) -> np.ndarray:
        return self.member_weights @ members

    def _spread_within_parts(self, members: np.ndarray, _: TypedTable) -> np.ndarray:
        """Leaves out how a bag's parts differ, which on a row that some of them were trained
        on would give its error away."""
        variance = np.zeros_like(members[:, 0])
        ends = np.cumsum([part.network.k for part in self.parts])
        for part, own in zip(self.parts, np.split(members, ends[:-1], axis=1), strict=True):
            if share := part.member_weights.sum():
                variance += share * weighted_spread(own, part.member_weights / share) ** 2
        return np.sqrt(variance)

    def _interval_basis(
        self, prediction: np.ndarray, spread: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """An interval's centre and a first guess at its width, both (rows, targets)."""
        if len(self.quantiles) < 2:
            return prediction, spread
        low, high = prediction.min(axis=1, keepdims=True), prediction.max(axis=1, keepdims=True)
        return (low + high) / 2, (high - low) / 2

    def _centre_and_scale(
        self, members: np.ndarray, table: TypedTable
    ) -> tuple[np.ndarray, np.ndarray]:
        centre, spread = self._interval_basis(
            self._average(members, table), self._spread_within_parts(members, table)
        )
        noise = conformal.noise_models(self.calibration, len(self.target.names))
        return centre, conformal.noise_scales(noise, centre, spread, table)

    def _threshold(self, coverage: float) -> np.ndarray:
        if self.calibration is None:
            raise ValueError(
                "This model has seen no held-out rows, so it cannot judge its errors. "
                "Call calibrate with rows that fit never saw."
            )
        return self.calibration.threshold(coverage)

    def _like_y(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[..., 0] if self.predicts_scalars else outputs

    def _require(self, task: str, method: str, instead: str) -> None:
        if self.target.task != task:
            raise ValueError(
                f"{method} is for {task}, but this is a {self.target.task} model. Use {instead}."
            )
