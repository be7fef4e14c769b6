"""Trains a model's own networks further, each only as far as the given rows' share."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tabmkit.fitting.assembly import assemble, validated_networks
from tabmkit.fitting.bagging import Bag
from tabmkit.fitting.calibration import rescaled
from tabmkit.fitting.driver import Job, Trained, train_network
from tabmkit.fitting.plan import FitOptions, Plan
from tabmkit.fitting.presets import Config
from tabmkit.fitting.progress import Monitor
from tabmkit.fitting.updating.lineage import (
    certainly_new,
)
from tabmkit.fitting.workers import Resources, Task, choose_resources, open_workers
from tabmkit.network.spec import Network
from tabmkit.runtime import Predictor
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.training.budget import Budget

LEAST_ROWS_FOR_INTERVALS, MOST_ROWS_TO_SETTLE = 200, 1000


def train_further(
    old: Predictor, plan: Plan, config: Config, jobs: list[Job], options: FitOptions, budget: Budget
) -> tuple[Predictor, Bag]:
    dataset, monitor = plan.dataset, Monitor(plan.metric, budget, 0)
    chosen = choose_resources(options, dataset, config)
    with open_workers(options, dataset, jobs[0].config, chosen) as (workers, resources):
        tasks = (
            Task(
                number,
                partial(_update_network, job=jobs.pop(0)),
                budget.share(math.ceil((config.n_bags - number) / workers.size)),
                partial(monitor.on_epoch, config, 0),
            )
            for number in range(config.n_bags)
        )
        trained = {number: finish() for number, finish in workers.run(tasks, plan, resources)}
    shares = np.array([part.member_weights.sum() for part in old.parts])
    bag = Bag.of(plan, config, trained, shares)
    model, rows = assemble(plan, bag, monitor, {}), dataset.validation_rows(plan.folds[0])
    is_unseen = dataset.validation is not None or bool(certainly_new(old, rows).all())
    if old.schema.trend and old.calibration:  # Its errors need the rows of a longer history.
        model, is_unseen = replace(model, schema=dataset.schema), False
    if old.calibration is None or (is_unseen and len(rows) >= LEAST_ROWS_FOR_INTERVALS):
        return model, bag
    n_old, n_new = old.schema.n_numbers, dataset.schema.n_numbers
    noise = tuple(each.with_more_numbers(n_old, n_new) for each in old.calibration.noise)
    kept = replace(model, calibration=replace(old.calibration, guaranteed=False, noise=noise))
    if is_unseen:
        kept = rescaled(kept, validated_networks(plan, bag)[0].predictor, rows)
    return kept, bag


def _update_network(plan: Plan, resources: Resources, *, job: Job, **given: Any) -> Trained:
    """Its members keep their weights, and it moves no further than the given rows' share."""
    assert job.old is not None
    trained, sample = train_network(plan, resources, job, **given), plan.dataset.sample
    shares = job.old.member_weights
    shares = shares / shares.sum() if shares.any() else trained.pipeline.member_weights
    table = sample.table.take(slice(None, None, math.ceil(len(sample) / MOST_ROWS_TO_SETTLE)))

    def settled(pipeline: Pipeline | None) -> Pipeline:
        assert pipeline is not None
        pipeline = replace(pipeline, member_weights=shares)
        if (start := trained.start) is None:
            return pipeline

        def part_way(step: float) -> Pipeline:
            ends = pipeline.network.weights
            weights = {
                name: a + np.float32(step) * (ends[name] - a) for name, a in start.weights.items()
            }
            return replace(pipeline, network=Network(start.spec, weights))

        def distance(step: float) -> float:
            return np.abs(plan.predictor([part_way(step)]).average_output(table) - origin).mean()

        # The share is of the way that predictions move, which saturate where weights do not.
        origin, step = plan.predictor([part_way(0)]).average_output(table), 1 - plan.left_out
        wanted = step * distance(1)
        for _ in range(3):
            step = min(step * wanted / (distance(step) or math.inf), 1)
        return part_way(step)

    validated, held_out = settled(trained.validated), plan.dataset.validation_rows(job.fold)
    final = validated if trained.pipeline is trained.validated else settled(trained.pipeline)
    prediction = plan.predictor([validated]).average_output(held_out.table)
    return replace(trained, pipeline=final, validated=validated, prediction=prediction, start=None)
