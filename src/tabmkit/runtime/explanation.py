"""Each row's reasons, as users get them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from tabmkit.io.frames import as_frame, is_pandas, with_names
from tabmkit.io.names import listing, locate, shown
from tabmkit.runtime.columns import Explainer
from tabmkit.runtime.model import Model
from tabmkit.runtime.rescale import quick_reasons
from tabmkit.tables.labels import plain_labels

if TYPE_CHECKING:
    import pandas as pd

Groups = Mapping[str, Sequence[str]]


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Each row's reasons, from `explain`. ``base_values + values.sum(axis=1)`` is the prediction.

    Attributes
    ----------
    values : ndarray of shape (rows, columns)
        Each column's effect on the probability or the predicted value.
    base_values : ndarray of shape (rows,)
        The mean prediction for the background.
    feature_names : list of str
        The columns of training, in their order.
    data : ndarray of shape (rows, columns)
        The rows' cells, and None for a vector or in a column that the model ignores.
    outputs : ndarray of shape (rows,)
        The class, target or quantile that each row's values explain.
    index : pandas.Index or None
        That of X, if it was a pandas DataFrame.
    """

    values: np.ndarray
    base_values: np.ndarray
    feature_names: list[str]
    data: np.ndarray
    outputs: np.ndarray
    index: Any = None

    def __repr__(self) -> str:
        return "<Explanation: {:,} rows, {:,} columns>".format(*self.values.shape)

    def top(
        self, n: int = 3, *, sign: int | None = None, groups: Groups | None = None
    ) -> "pd.DataFrame":
        """List each row's main reasons, the largest first.

        Parameters
        ----------
        n : int, default=3
            The most reasons for a row. One that has fewer gets missing values.
        sign : {+1, -1}, default=None
            Keep only the reasons that raise the prediction, or only those that lower it.
        groups : dict of str to list of str, default=None
            Columns whose effects are added up and count as one reason, by its name.

        Returns
        -------
        pandas.DataFrame
            "column_1", "value_1", "effect_1" and so on: a reason's name, the row's cell unless
            it is a group, and its effect. "other_effects" is the sum of all the rest.
        """
        import pandas as pd

        return pd.DataFrame(self.ranked(n, sign, groups), self.index)

    def to_shap(self) -> Any:
        """Convert for the plots of the package shap, which must be installed.

        Returns
        -------
        shap.Explanation
            With the same values, base values, cells and column names.
        """
        import shap

        # shap warns of a column without a single value.
        cells = np.where(np.equal(self.data, np.array(None)).all(axis=0), "", self.data)
        arrays = self.values.copy(), self.base_values.copy(), cells
        return shap.Explanation(*arrays, feature_names=list(self.feature_names))

    def ranked(self, n: int, sign: int | None, groups: Groups | None) -> dict[str, np.ndarray]:
        """Internal: the columns of `top`, without pandas."""
        if not isinstance(n, Integral) or n < 1:
            raise ValueError(f"The number of reasons must be a positive integer, not {n!r}.")
        if sign not in (None, 1, -1):
            raise ValueError(f"The sign must be +1 or -1, not {sign!r}.")
        names, effects, cells = self.grouped(groups or {})
        sizes, rows = sign * effects if sign else np.abs(effects), np.arange(len(effects))
        found, others = {}, effects.sum(axis=1)
        for rank, at in enumerate(np.argsort(-sizes, stable=True).T[:n], 1):
            is_reason = sizes[rows, at] > 0
            found[f"column_{rank}"] = np.where(is_reason, names[at], None)
            found[f"value_{rank}"] = np.where(is_reason, cells[rows, at], None)
            found[f"effect_{rank}"] = np.where(is_reason, effects[rows, at], np.nan)
            others -= is_reason * effects[rows, at]
        return found | {"other_effects": others}

    def grouped(self, groups: Groups) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Internal: the names, effects and cells of the columns outside groups, then of those."""
        names = np.array(self.feature_names, object)
        listed = ([each] if isinstance(each, str) else each for each in groups.values())
        members = [locate([*map(str, each)], self.feature_names) for each in listed]
        counts = np.bincount([at for each in members for at in each], minlength=len(names))
        is_alone = counts == 0
        if repeated := [*names[counts > 1], *filter(groups.__contains__, names[is_alone])]:
            raise ValueError(
                f"The column {shown(repeated[0])} is named twice. Put it in one group, and do not "
                "name a group after a column outside it."
            )
        sums = (self.values[:, each].sum(axis=1) for each in members)
        return (
            np.array([*names[is_alone], *groups], object),
            np.column_stack([self.values[:, is_alone], *sums]),
            np.hstack([self.data[:, is_alone], np.full((len(self.data), len(groups)), None)]),
        )


def explain(explainer: Explainer, X: Any, output: Any) -> Explanation:
    model, schema = explainer.model, explainer.model.schema
    chosen, used = find_output(model, output), np.flatnonzero(explainer.is_used)
    is_record = schema.has_names and (is_pandas(X, "Series") or isinstance(X, tuple))
    frame = as_frame(with_names(X) if is_record else X)
    values, base, outputs = quick_reasons(explainer, schema.read(frame), chosen)
    cells = np.full(values.shape, None)
    for at, position in zip(used, schema.positions(frame), strict=True):
        if schema.columns[at].kind != "vector":
            distinct = frame.cells(position).distinct
            cells[:, at] = np.fromiter(distinct.values, object)[distinct.index]
    names, index = [c.name for c in schema.columns], X.index if is_pandas(X, "DataFrame") else None
    return Explanation(values, base, names, cells, model.output_names[outputs], index)


def find_output(model: Model, output: Any) -> int | None:
    """Its position, or None for each row's likeliest class."""
    names = plain_labels(labels := model.output_names)
    if output is None and model.target.classes is not None:
        return 1 if len(names) == 2 else None
    if output is None and (model.predicts_scalars or len(names) == 1 or 0.5 in names):
        return names.index(0.5) if 0.5 in names else 0
    for at, (label, name) in enumerate(zip(labels, names, strict=True)):
        if output is not None and (str(output) in (str(label), str(name)) or output == name):
            return at
    found = "has several outputs" if output is None else f"has no output {shown(output)}"
    raise ValueError(f"The model {found}. Choose the one to explain from {listing(names, 50)}.")
