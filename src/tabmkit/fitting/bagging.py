"""A bag, which is a network for each fold, and a blend of bags, which is what a fit trains."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from tabmkit.fitting.blending import blend_weights
from tabmkit.fitting.driver import Job, Trained, train_network
from tabmkit.fitting.encoding import SharedTables
from tabmkit.fitting.phases import FIT
from tabmkit.fitting.plan import Plan
from tabmkit.fitting.presets import Config
from tabmkit.fitting.workers import SEQUENTIAL, Resources, Task, Workers
from tabmkit.training.budget import Budget
from tabmkit.training.loop import Epoch

# Told the fold's number and each epoch that ends on it.
OnEpoch = Callable[[int, Epoch], None]


@dataclass(frozen=True)
class Bag:
    config: Config
    networks: dict[int, Trained]  # by fold
    weights: np.ndarray
    # On `plan.validated`, each from the networks that validated on it; NaN if none did.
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
        reasons = [network.outcome.stopped_by for network in bag.networks.values()]
        reason = "time_limit" if "time_limit" in reasons or not bag.is_complete else reasons[0]
        return cls([bag], [1.0], "interrupt" if bag.interrupted else reason)

    @cached_property
    def prediction(self) -> np.ndarray:
        total = np.zeros(self.bags[0].prediction.shape)
        for bag, weight in zip(self.bags, np.array(self.weights), strict=True):
            total += weight * bag.prediction
        return total

    def networks(self) -> Iterator[tuple[int, Trained, float]]:
        """Each with its fold's number and its share of the prediction."""
        for bag, bag_weight in zip(self.bags, self.weights, strict=True):
            for (fold, network), weight in zip(bag.networks.items(), bag.weights, strict=True):
                yield fold, network, weight * bag_weight


def train_bag(
    plan: Plan,
    resources: Resources,
    config: Config,
    seed: int,
    *,
    budget: Budget,
    on_epoch: OnEpoch,
    workers: Workers = SEQUENTIAL,
) -> Bag:
    """Shares the time among the folds. It ends early, with fewer networks, if none is left."""
    trained: dict[int, Trained] = {}
    tables: dict[int, SharedTables] = defaultdict(SharedTables)
    interrupted = False

    def tasks(numbers: range) -> Iterator[Task]:
        for number in numbers:
            if interrupted or (number and budget.is_spent(resources.group)):
                return
            first, later = config.first_alike(number), range(number + 1, config.n_bags)
            seeds = fold_seed(seed, number), fold_seed(seed, first)
            job = Job(FIT, plan.folds[number], config.of_network(number), *seeds, tables[first])
            if first not in map(config.first_alike, later):
                del tables[first]  # so that the rows are freed with their last network
            share = budget.share(math.ceil((numbers.stop - number) / workers.size))
            yield Task(number, partial(train_network, job=job), share, partial(on_epoch, number))

    def run(numbers: range) -> None:
        nonlocal interrupted
        for number, finish in workers.run(tasks(numbers), plan, resources):
            trained[number] = finish()
            interrupted |= trained[number].outcome.stopped_by == "interrupt"

    try:
        if config.most_epochs_in_all:
            # Clean rows repay a long run of one network. On noisy ones it stops early, and the
            # work that is left goes to more networks, whose errors average out.
            run(range(1))
            n_epochs = len(trained[0].outcome.epochs)
            n_bags = min(max(round(config.most_epochs_in_all / n_epochs), 1), config.n_bags)
            shorter = [changes | {"max_epochs": n_epochs} for changes in config.variations]
            config = replace(config, n_bags=n_bags, variations=shorter)
        run(range(len(trained), config.n_bags))
    except KeyboardInterrupt:
        if not trained:
            raise
        interrupted = True

    trained = dict(sorted(trained.items()))
    n = len(trained)
    weights = np.full(n, 1 / n)
    # Networks on different folds cannot be compared, and those of one kind differ only by luck.
    if config.variations and not config.cross_validate:
        predictions = [averaged(plan, dict([item]), np.ones(1)) for item in trained.items()]
        weights = blend_weights(predictions, plan.error, n_first=n, n_picks=2 * n)
    return Bag(config, trained, weights, averaged(plan, trained, weights), interrupted)


def averaged(plan: Plan, by_fold: dict[int, Trained], weights: np.ndarray) -> np.ndarray:
    first = next(iter(by_fold.values())).prediction
    if len(by_fold) == 1 and len(first) == len(plan.validated):
        return first
    totals, shares = (
        np.zeros((len(plan.validated), first.shape[1])),
        np.zeros((len(plan.validated), 1)),
    )
    for (number, network), weight in zip(by_fold.items(), weights, strict=True):
        rows = plan.validated.searchsorted(plan.folds[number].validation)
        totals[rows] += weight * network.prediction
        shares[rows] += weight
    return np.divide(totals, np.where(shares, shares, np.nan), out=totals)


def fold_seed(seed: int, fold: int) -> int:
    return int(np.random.SeedSequence([seed, fold]).generate_state(1)[0])
