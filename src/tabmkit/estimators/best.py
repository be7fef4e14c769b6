"""The "best" preset: bags with different settings, weighted by greedy selection."""

import math
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from tabmkit.estimators.assembly import Selection
from tabmkit.estimators.bagging import Bag, train_bag
from tabmkit.estimators.config import Config
from tabmkit.estimators.parts import Job
from tabmkit.estimators.presets import draw_variation
from tabmkit.estimators.progress import Monitor
from tabmkit.estimators.weighting import greedy_weights, held_out_error
from tabmkit.estimators.workers import Task
from tabmkit.training.loop import Diverged

N_CANDIDATES_WITHOUT_TIME_LIMIT = 16
MAX_KEPT_CANDIDATES = 64
MOST_FIRST_PICKS, N_PICKS = 8, 16
# The share of the time that is left for selecting and assembling.
RESERVE = 0.03


def train_best(
    job: Job, config: Config, chosen: dict[str, Any], seed: int, deadline: float, monitor: Monitor
) -> Selection:
    """Trains `config`, then variations of all but the `chosen` settings while time lasts."""
    candidates = _candidates(config, job.problem.target.task, chosen, seed)
    if math.isinf(deadline):
        candidates = islice(candidates, N_CANDIDATES_WITHOUT_TIME_LIMIT)
    else:
        deadline -= RESERVE * (deadline - monitor.started)
    finished: dict[int, Bag] = {}

    def tasks() -> Iterator[Task]:
        for number, candidate in enumerate(candidates):
            if finished and job.team.is_past(deadline):
                return
            train = partial(train_bag, config=candidate, seed=seed + number)
            yield Task(number, train, deadline, partial(monitor.on_epoch, candidate))

    stopped_by = "max_networks" if math.isinf(deadline) else "time_limit"
    try:
        for number, finish in job.workers.run(job, tasks()):
            monitor.label = f"network {number + 1}, "
            with suppress(Diverged) if number else nullcontext():
                bag = finish()
                _keep(job, finished, number, bag)
                if bag.interrupted:
                    raise KeyboardInterrupt
    except KeyboardInterrupt:
        if not finished:
            raise
        stopped_by = "interrupt"
    bags = [finished[number] for number in sorted(finished)]
    n_first = min(math.ceil(len(bags) / 3), MOST_FIRST_PICKS)
    weights = greedy_weights(job, [bag.prediction for bag in bags], n_first, N_PICKS)
    order = [at for at in np.argsort(-weights, kind="stable") if weights[at]]
    return Selection([bags[at] for at in order], weights[order].tolist(), stopped_by)


def _keep(job: Job, finished: dict[int, Bag], number: int, bag: Bag) -> None:
    """A bag that lacks folds cannot be compared with others, and is kept only as the sole one."""
    finished[number] = bag
    whole = [at for at, own in finished.items() if len(own.trained) == len(job.folds)]
    if len(whole) > MAX_KEPT_CANDIDATES:
        whole.remove(max(whole, key=lambda at: held_out_error(job, finished[at].prediction)))
    for at in finished.keys() - (whole or [min(finished)]):
        del finished[at]


def _candidates(config: Config, task: str, chosen: dict[str, Any], seed: int) -> Iterator[Config]:
    """First the default preset's networks, so that more time can only add to those."""
    uniform = replace(config, variations=[])
    if config.n_bags > 1:
        yield config
    else:
        yield from (replace(uniform, **own) for own in [{}, *config.variations])
    rng = np.random.default_rng(seed)
    while True:
        yield replace(uniform, **draw_variation(config, task, rng) | chosen)
