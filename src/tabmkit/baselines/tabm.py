"""TabM's variants under the paper's names, and this package's presets."""

from dataclasses import dataclass
from typing import Any, Self

from sklearn.utils import _safe_indexing

from tabmkit import tables
from tabmkit.baselines import stopping
from tabmkit.baselines.model import Entry
from tabmkit.estimators.base import TabMEstimator
from tabmkit.estimators.tabm import TabMClassifier, TabMRegressor
from tabmkit.tuning.spaces import tabm_space

# Both papers train all their networks alike.
NETWORK_PROTOCOLS = {"tabm": {"patience": 16}, "kohli": {"max_epochs": 100, "patience": 16}}


class GreedyTabM(TabMEstimator):
    """TabM[G]: after training, keeps the members that together do best on validation."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **given: Any) -> Self:
        if given.get("X_val") is None and given.get("y_val") is None:
            train, held = self._split(y, given.pop("groups", None), given.pop("times", None))
            given |= {"X_val": _safe_indexing(X, held), "y_val": _safe_indexing(y, held)}
            X, y = _safe_indexing(X, train), _safe_indexing(y, train)
            if sample_weight is not None:
                given["sample_weight_val"] = _safe_indexing(sample_weight, held)
                sample_weight = _safe_indexing(sample_weight, train)
        super().fit(X, y, sample_weight, **given)
        self.predictor_ = self.prune(given["X_val"], given["y_val"]).predictor_
        return self

    def _split(self, y: Any, groups: Any, times: Any) -> tuple[Any, Any]:
        target, y = tables.infer_target(y, self._task)
        classes = None if target.classes is None else y
        share, seed = self.validation_fraction or 0.2, self._options().draw_seed()
        return tables.holdout_split(
            len(y), share, seed=seed, classes=classes, groups=groups, times=times
        )


class GreedyTabMClassifier(GreedyTabM, TabMClassifier):
    pass


class GreedyTabMRegressor(GreedyTabM, TabMRegressor):
    pass


@dataclass(frozen=True, kw_only=True)
class Variant(Entry):
    classifier: type[TabMEstimator] = TabMClassifier
    regressor: type[TabMEstimator] = TabMRegressor

    def make(self, task: str) -> TabMEstimator:
        return (self.regressor if task == "regression" else self.classifier)(**self.defaults)


def paper(variant: str, embedding: str = "none", *, shares: bool = False, **kinds: Any) -> Variant:
    return Variant(
        defaults={
            "preset": "paper",
            "variant": variant,
            "embedding": embedding,
            "share_batches": shares,
        },
        spaces={"tabm": tabm_space(variant, embedding)},
        protocols=NETWORK_PROTOCOLS,
        stopping=stopping.tabm,
        **kinds,
    )


def preset(name: str) -> Variant:
    """A preset keeps its own schedule under every protocol. "best" is too slow to search.

    Free text is off, since the models that it is compared with get none.
    """
    spaces = {} if name == "best" else {"tabm": tabm_space("tabm", "piecewise")}
    return Variant(
        defaults={"preset": name, "text_features": []}, spaces=spaces, stopping=stopping.tabm
    )


GREEDY = paper("tabm", classifier=GreedyTabMClassifier, regressor=GreedyTabMRegressor)
