"""A bag, which is what a fit trains: a network for each fold, in one round or in several."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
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

# Told the network's number and each epoch that it ends.
OnEpoch = Callable[[int, Epoch], None]
# A network begins only if this share of an earlier one's time is left, for its rows and an epoch.
LEAST_SHARE_OF_TIME = 0.3
MOST_PICKS = 32
CUT_SHORT = "interrupt", "time_limit"


@dataclass(frozen=True)
class Bag:
    config: Config
    networks: dict[int, Trained]  # by number; the folds take turns
    weights: np.ndarray
    # On `plan.validated`, each from the networks that validated on it; NaN if none did.
    prediction: np.ndarray
    stopped_by: str

    @classmethod
    def of(
        cls,
        plan: Plan,
        config: Config,
        networks: dict[int, Trained],
        weights: np.ndarray,
        also: Collection[str] = (),
    ) -> Self:
        """`also` holds the reasons for which other networks were left out."""
        reasons = [network.outcome.stopped_by for network in networks.values()]
        reason = "max_networks" if config.n_rounds > 1 else reasons[0]
        reason = next((each for each in CUT_SHORT if each in {*reasons, *also}), reason)
        return cls(config, networks, weights, _averaged(plan, networks, weights), reason)

    @property
    def is_complete(self) -> bool:
        """A bag that lacks folds was scored on other rows, and cannot be compared with others."""
        return len(self.networks) >= self.config.n_bags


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
    """The first round shares the time among its folds. A later network may take all that is left,
    and is left out if that is too little."""
    trained: dict[int, Trained] = {}
    tables: dict[int, SharedTables] = defaultdict(SharedTables)
    reasons: set[str] = set()
    began = budget.elapsed

    def tasks(numbers: range) -> Iterator[Task]:
        for number in numbers:
            usual = (budget.elapsed - began) / len(trained) if trained else 0
            in_time = budget.reserve(LEAST_SHARE_OF_TIME * usual)
            if "interrupt" in reasons or (number and in_time.is_spent(resources.group)):
                reasons.add("time_limit")
                return
            first, later = config.first_alike(number), range(number + 1, config.n_networks)
            seeds = fold_seed(seed, number), fold_seed(seed, first)
            fold = plan.folds[number % len(plan.folds)]
            job = Job(FIT, fold, config.of_network(number), *seeds, tables[first])
            if first not in map(config.first_alike, later):
                del tables[first]  # so that the rows are freed with their last network
            n_sharing = max(min(numbers.stop, config.n_bags) - number, 1)
            share = budget.share(math.ceil(n_sharing / workers.size))
            yield Task(number, partial(train_network, job=job), share, partial(on_epoch, number))

    def run(numbers: range) -> None:
        for number, finish in workers.run(tasks(numbers), plan, resources):
            try:
                network = finish()
            except (ChildProcessError, MemoryError) as error:
                if number < config.n_bags:
                    raise
                warnings.warn(f"One network was left out. {error}", stacklevel=2)
                continue
            reasons.add(network.outcome.stopped_by)
            if number < config.n_bags or network.outcome.stopped_by not in CUT_SHORT:
                trained[number] = network

    try:
        if config.most_epochs_in_all:
            # Clean rows repay a long run of one network. On noisy ones it stops early, and the
            # work that is left goes to more networks, whose errors average out.
            run(range(1))
            n_epochs = len(trained[0].outcome.epochs)
            n_bags = min(max(round(config.most_epochs_in_all / n_epochs), 1), config.n_bags)
            shorter = [changes | {"max_epochs": n_epochs} for changes in config.variations]
            config = replace(config, n_bags=n_bags, variations=shorter)
        run(range(len(trained), config.n_networks))
    except KeyboardInterrupt:
        if not trained:
            raise
        reasons.add("interrupt")

    trained, n = dict(sorted(trained.items())), len(trained)
    weights = np.full(n, 1 / n)
    # Networks on different folds cannot be compared, and those of one kind differ only by luck.
    if config.variations and not config.cross_validate:
        predictions = [_averaged(plan, dict([item]), np.ones(1)) for item in trained.items()]
        weights = blend_weights(predictions, plan.error, min(2 * n, MOST_PICKS))
    return Bag.of(plan, config, trained, weights, reasons)


def _averaged(plan: Plan, networks: dict[int, Trained], weights: np.ndarray) -> np.ndarray:
    first = next(iter(networks.values())).prediction
    if len(networks) == 1 and len(first) == len(plan.validated):
        return first
    totals = np.zeros((len(plan.validated), first.shape[1]))
    shares = np.zeros((len(plan.validated), 1))
    for (number, network), weight in zip(networks.items(), weights, strict=True):
        rows = plan.validated.searchsorted(plan.folds[number % len(plan.folds)].validation)
        totals[rows] += weight * network.prediction
        shares[rows] += weight
    return np.divide(totals, np.where(shares, shares, np.nan), out=totals)


def fold_seed(seed: int, fold: int) -> int:
    return int(np.random.SeedSequence([seed, fold]).generate_state(1)[0])
