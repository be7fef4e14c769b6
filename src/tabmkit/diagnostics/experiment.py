"""Trains single networks as `fit` does, but lets an analysis watch them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from sklearn.base import BaseEstimator, clone

from tabmkit.fitting.bagging import fold_seed
from tabmkit.fitting.config import Config
from tabmkit.fitting.cross_validation import CrossValidation
from tabmkit.fitting.dataset import Sample
from tabmkit.fitting.network import train_network
from tabmkit.fitting.resources import Resources, choose_resources
from tabmkit.runtime import Predictor
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.training.budget import Budget


@dataclass(frozen=True)
class Experiment:
    """One split of the rows and one set of settings, which every compared network shares."""

    cv: CrossValidation
    resources: Resources
    time_limit: float | None
    config: Config
    seed: int
    train_rows: Sample
    test_rows: Sample

    @classmethod
    def plan(cls, model: BaseEstimator, X: Any, y: Any, X_test: Any, y_test: Any) -> Self:
        if not hasattr(model, "_options"):
            raise ValueError(f"model is {model!r}. Pass a TabMClassifier or a TabMRegressor.")
        if model.preset == "best":
            raise ValueError(
                'The preset "best" mixes many kinds of network, but an analysis needs one kind. '
                'Use preset="paper" or "default".'
            )
        model = clone(model).set_params(n_bags=1, refit=False)
        options, dataset = replace(model._options(), ray_address=None), model._read(X, y, {})
        config, seed = options.config(dataset.shape), options.draw_seed()
        resources = choose_resources(options, dataset, config)
        cv = CrossValidation.plan(dataset, config, seed, resources.device)
        reader = Predictor(schema=dataset.schema, target=dataset.target, parts=())
        train = dataset.training_rows(cv.folds[0])
        test = Sample(*reader.read_labelled(X_test, y_test), None)
        return cls(cv, resources, options.time_limit, config, seed, train, test)

    def score(self, predictor: Predictor, rows: Sample) -> float:
        return self.cv.metric(rows.y, predictor.average_output(rows.table), rows.weights)

    def train(
        self,
        changes: dict[str, Any],
        repeat: int = 0,
        *,
        watch: Callable[[Predictor], None] | None = None,
    ) -> Predictor:
        """The network at its best epoch. `watch` gets it after each epoch."""
        cv = self.cv

        def as_predictor(pipeline: Pipeline) -> Predictor:
            return Predictor(
                schema=cv.dataset.schema,
                target=cv.dataset.target,
                parts=(pipeline,),
                quantiles=cv.objective.quantiles,
                link=cv.objective.link.name,
            )

        trained = train_network(
            cv,
            self.resources,
            cv.folds[0],
            replace(self.config, **changes),
            fold_seed(self.seed, repeat),
            budget=Budget.start(self.time_limit),
            watch=None if watch is None else lambda pipeline: watch(as_predictor(pipeline)),
        )
        return as_predictor(trained.pipeline)
