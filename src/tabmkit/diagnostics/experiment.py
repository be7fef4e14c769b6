"""Trains single networks as `fit` does, but lets an analysis watch them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sklearn.base import BaseEstimator, clone

from tabmkit.fitting.bagging import fold_seed
from tabmkit.fitting.dataset import Sample
from tabmkit.fitting.driver import Job, train_network
from tabmkit.fitting.phases import FIT
from tabmkit.fitting.plan import Plan
from tabmkit.fitting.workers import choose_resources
from tabmkit.runtime import Predictor
from tabmkit.training.budget import Budget


class Experiment:
    """One split of the rows and one set of settings, which every compared network shares."""

    def __init__(self, model: BaseEstimator, X: Any, y: Any, X_test: Any, y_test: Any) -> None:
        if not hasattr(model, "_options"):
            raise ValueError(f"model is {model!r}. Pass a TabMClassifier or a TabMRegressor.")
        if model.preset == "best":
            raise ValueError(
                'The preset "best" mixes many kinds of network, but an analysis needs one kind. '
                'Use preset="paper" or "default".'
            )
        model = clone(model).set_params(n_bags=1, refit=False)
        options, dataset = replace(model._options(), ray_address=None), model._read(X, y, {})
        self.config, self.seed = options.config(dataset.shape), options.draw_seed()
        self.time_limit = options.time_limit
        self.resources = choose_resources(options, dataset, self.config)
        self.plan = Plan.of(dataset, self.config, self.seed, self.resources.device)
        self.train_rows = dataset.training_rows(self.plan.folds[0])
        reader = Predictor(schema=dataset.schema, target=dataset.target, parts=())
        self.test_rows = Sample(*reader.read_labelled(X_test, y_test), None)

    def train(
        self,
        changes: dict[str, Any],
        repeat: int = 0,
        *,
        watch: Callable[[Predictor], None] | None = None,
    ) -> Predictor:
        """The network at its best epoch. `watch` gets it after each epoch."""
        plan, seed = self.plan, fold_seed(self.seed, repeat)
        trained = train_network(
            plan,
            self.resources,
            Job(FIT, plan.folds[0], replace(self.config, **changes), seed, seed),
            budget=Budget.start(self.time_limit),
            watch=watch and (lambda pipeline: watch(plan.predictor([pipeline]))),
        )
        return plan.predictor([trained.pipeline])
