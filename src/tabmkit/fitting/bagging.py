"""A bag, which is a network for each fold, and a blend of bags, which is what a fit trains."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from tabmkit.fitting.blending import blend_weights
from tabmkit.fitting.config import Config
from tabmkit.fitting.cross_validation import CrossValidation
from tabmkit.fitting.network import TrainedNetwork
from tabmkit.fitting.refit import train_and_refit
from tabmkit.fitting.resources import Resources
from tabmkit.fitting.workers import SEQUENTIAL, Task, Workers
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.training.budget import Budget
from tabmkit.training.history import Epoch

# Told the fold's number and each epoch that ends on it.
OnEpoch = Callable[[int, Epoch], None]


@dataclass(frozen=True)
class Bag:
    config: Config
    networks: list[TrainedNetwork]
    weights: np.ndarray
    # On `cv.validated`, each from the networks that validated on it; NaN if none did.
    prediction: np.ndarray
    interrupted: bool

    @property
    def is_complete(self) -> bool:
        """A bag that lacks folds was scored on other rows, and cannot be compared with others."""
        return len(self.networks) == self.config.n_bags


@dataclass(frozen=True)
class Blend:
    bags: list[Bag]  # the one with the most weight first
    weights: list[float]
    stopped_by: str

    @classmethod
    def of(cls, bag: Bag) -> Self:
        reasons = [network.outcome.stopped_by for network in bag.networks]
        reason = "time_limit" if "time_limit" in reasons or not bag.is_complete else reasons[0]
        return cls([bag], [1.0], "interrupt" if bag.interrupted else reason)

    @cached_property
    def prediction(self) -> np.ndarray:
        total = np.zeros(self.bags[0].prediction.shape)
        for bag, weight in zip(self.bags, np.array(self.weights), strict=True):
            total += weight * bag.prediction
        return total

    def pipelines(self) -> Iterator[Pipeline]:
        for bag, bag_weight in zip(self.bags, self.weights, strict=True):
            for network, weight in zip(bag.networks, bag.weights, strict=True):
                member_weights = network.pipeline.member_weights * weight * bag_weight
                yield replace(network.pipeline, member_weights=member_weights)


def train_bag(
    cv: CrossValidation,
    resources: Resources,
    config: Config,
    seed: int,
    *,
    budget: Budget,
    on_epoch: OnEpoch,
    workers: Workers = SEQUENTIAL,
) -> Bag:
    """Shares the time among the folds. It ends early, with fewer networks, if none is left."""
    trained: dict[int, TrainedNetwork] = {}

    def tasks() -> Iterator[Task]:
        for number, fold in enumerate(cv.folds):
            if interrupted or (number and budget.is_spent(resources.group)):
                return
            varied, network_seed = config.of_network(number), fold_seed(seed, number)
            train = partial(train_and_refit, fold=fold, config=varied, seed=network_seed)
            n_turns = math.ceil((len(cv.folds) - number) / workers.size)
            yield Task(number, train, budget.share(n_turns), partial(on_epoch, number))

    interrupted = False
    try:
        for number, finish in workers.run(tasks(), cv, resources):
            trained[number] = finish()
            interrupted |= trained[number].outcome.stopped_by == "interrupt"
    except KeyboardInterrupt:
        if not trained:
            raise
        interrupted = True

    trained = dict(sorted(trained.items()))
    n = len(trained)
    weights = np.full(n, 1 / n)
    # Networks on different folds cannot be compared, and those of one kind differ only by luck.
    if config.variations and not config.cross_validate:
        predictions = [_averaged(cv, dict([item]), np.ones(1)) for item in trained.items()]
        weights = blend_weights(predictions, cv.error, n_first=n, n_picks=2 * n)
    return Bag(config, [*trained.values()], weights, _averaged(cv, trained, weights), interrupted)


def _averaged(
    cv: CrossValidation, by_fold: dict[int, TrainedNetwork], weights: np.ndarray
) -> np.ndarray:
    first = next(iter(by_fold.values())).prediction
    if len(by_fold) == 1 and len(first) == len(cv.validated):
        return first
    totals, shares = np.zeros((len(cv.validated), first.shape[1])), np.zeros((len(cv.validated), 1))
    for (number, network), weight in zip(by_fold.items(), weights, strict=True):
        rows = cv.validated.searchsorted(cv.folds[number].validation)
        totals[rows] += weight * network.prediction
        shares[rows] += weight
    return np.divide(totals, np.where(shares, shares, np.nan), out=totals)


def fold_seed(seed: int, fold: int) -> int:
    return int(np.random.SeedSequence([seed, fold]).generate_state(1)[0])
