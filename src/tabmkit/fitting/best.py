"""The "best" preset: bags with different settings, weighted on their held-out predictions."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from tabmkit.fitting.bagging import Bag, Blend, train_bag
from tabmkit.fitting.blending import blend_weights
from tabmkit.fitting.plan import Plan
from tabmkit.fitting.presets import Config, draw_variation
from tabmkit.fitting.progress import Monitor
from tabmkit.fitting.workers import SEQUENTIAL, Resources, Task, Threads, Workers
from tabmkit.training.budget import Budget
from tabmkit.training.loop import Diverged

N_CANDIDATES_WITHOUT_TIME_LIMIT = 16
MAX_KEPT_CANDIDATES = 64
MOST_FIRST_PICKS, N_PICKS, MOST_EQUALS = 8, 16, 16
# The share of the time that is left for selecting and assembling.
RESERVE = 0.03


def train_best(
    plan: Plan,
    resources: Resources,
    config: Config,
    overrides: dict[str, Any],
    seed: int,
    monitor: Monitor,
    *,
    budget: Budget,
    workers: Workers,
) -> Blend:
    """Trains `config`, then random variations of all but the `overrides` while time lasts."""
    defaults = _default_configs(config)
    varied = _random_configs(config, plan.dataset.shape.task, overrides, seed)
    if not budget.is_limited:
        varied = islice(varied, N_CANDIDATES_WITHOUT_TIME_LIMIT - len(defaults))
    budget = budget.reserve_fraction(RESERVE)
    finished: dict[int, Bag] = {}
    interrupted = False

    def tasks(configs: Iterable[Config], start: int, bag_workers: Workers) -> Iterator[Task]:
        for number, candidate in enumerate(configs, start):
            if interrupted or (number and budget.is_spent(resources.group)):
                return
            train = partial(train_bag, config=candidate, seed=seed + number)
            if bag_workers is not SEQUENTIAL:
                train = partial(train, workers=bag_workers)
            yield Task(number, train, budget, partial(monitor.on_epoch, candidate))

    def run(
        workers: Workers, configs: Iterable[Config], start: int, bag_workers: Workers = SEQUENTIAL
    ) -> None:
        nonlocal interrupted
        for number, finish in workers.run(tasks(configs, start, bag_workers), plan, resources):
            monitor.label = f"network {number + 1}, "
            with _dispensable() if number else nullcontext():
                finished[number] = bag = finish()
                _drop_surplus(plan, finished)
                interrupted |= bag.interrupted

    try:
        if isinstance(workers, Threads):
            # The default's networks have all cores first, so that a short time gives its model.
            outer, inner = (SEQUENTIAL, workers) if config.n_bags > 1 else (workers, SEQUENTIAL)
            run(outer, defaults, 0, inner)
            run(workers, varied, len(defaults))
        else:
            run(workers, chain(defaults, varied), 0)
    except KeyboardInterrupt:
        if not finished:
            raise
        interrupted = True
    limit = "time_limit" if budget.is_limited else "max_networks"
    stopped_by = "interrupt" if interrupted else limit
    bags = [finished[number] for number in sorted(finished)]
    weights = cautious_weights(plan, [bag.prediction for bag in bags])
    order = [at for at in np.argsort(-weights, kind="stable") if weights[at]]
    return Blend([bags[at] for at in order], weights[order].tolist(), stopped_by)


def cautious_weights(plan: Plan, predictions: list[np.ndarray]) -> np.ndarray:
    """Half by greedy selection, and half equally among those that the best does not clearly beat.

    Few or noisy rows cannot tell candidates apart, and their plain average is then the safer one.
    """
    n_first = min(math.ceil(len(predictions) / 3), MOST_FIRST_PICKS)
    greedy = blend_weights(predictions, plan.error, n_first, N_PICKS)
    order = np.argsort([plan.error(y_pred) for y_pred in predictions], kind="stable")[:MOST_EQUALS]
    estimates, equal = [plan.estimate(predictions[at]) for at in order], np.zeros(len(predictions))
    equal[order] = [not estimates[0].clearly_beats(estimate) for estimate in estimates]
    return (greedy + equal / equal.sum()) / 2


def _drop_surplus(plan: Plan, finished: dict[int, Bag]) -> None:
    """Keeps the best of the complete bags, or the first bag if none is complete."""
    complete = [number for number, bag in finished.items() if bag.is_complete]
    if len(complete) > MAX_KEPT_CANDIDATES:
        complete.remove(max(complete, key=lambda number: plan.error(finished[number].prediction)))
    for number in finished.keys() - (complete or [min(finished)]):
        del finished[number]


@contextmanager
def _dispensable() -> Iterator[None]:
    """The networks that are finished make a model without this one."""
    try:
        yield
    except Diverged:
        pass
    except (ChildProcessError, MemoryError) as error:
        warnings.warn(f"One network was left out. {error}", stacklevel=2)


def _default_configs(config: Config) -> list[Config]:
    """These come first, so that more time can only add to the default preset."""
    if config.n_bags > 1:
        return [config]
    return [replace(config, variations=[], **changes) for changes in [{}, *config.variations]]


def _random_configs(
    config: Config, task: str, overrides: dict[str, Any], seed: int
) -> Iterator[Config]:
    rng = np.random.default_rng(seed)
    while True:
        yield replace(config, variations=[], **draw_variation(config, task, rng) | overrides)
