"""A whole update: a model and further rows in, a new model out."""

import math
import warnings
from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any

import numpy as np

from tabmkit.backends.process_group import is_distributed
from tabmkit.fitting.bagging import fold_seed
from tabmkit.fitting.config import Config
from tabmkit.fitting.cross_validation import CrossValidation
from tabmkit.fitting.dataset import Dataset, read_dataset
from tabmkit.fitting.intervals import with_intervals
from tabmkit.fitting.options import FitOptions
from tabmkit.fitting.quantiles import quantile_correction
from tabmkit.fitting.resources import choose_resources
from tabmkit.fitting.scoring import choose_metric, model_metric
from tabmkit.fitting.updating.lineage import Lineage, hashes_under, hold_out, joined_sketches
from tabmkit.fitting.updating.network import Start, Updated, update_network
from tabmkit.fitting.workers import Task, open_workers
from tabmkit.objectives.metrics import get_metric
from tabmkit.objectives.objective import LOG, Objective, get_objective, log_scaling
from tabmkit.runtime import Predictor, carry
from tabmkit.tables.drift import fit_fences
from tabmkit.tables.new_levels import with_new_levels, without_new_levels
from tabmkit.tables.repeats import warn_of_repeats
from tabmkit.training.budget import Budget

# With this share of the rows behind them, what was counted on the old rows is counted anew.
LEAST_SHARE_TO_RECOUNT = 0.5
LEAST_ROWS_FOR_INTERVALS = 200


def update_model(
    old: Predictor, X: Any, y: Any, given: dict[str, Any], options: FitOptions, budget: Budget
) -> Predictor:
    """`given` holds keywords of `read_dataset`. Of the options' settings, only a function as the
    loss counts: the others are the model's own."""
    _check_possible(old, given)
    config, lineage, seed = _stored_config(old, options), Lineage.of(old), options.draw_seed()
    known = with_new_levels(old.schema, X), old.target
    dataset = read_dataset(X, y, old.target.task, known=known, **given)
    objective = _objective(old, config, dataset)
    is_whole = len(dataset.sample) >= LEAST_SHARE_TO_RECOUNT * lineage.n_rows
    _warn_of_old_rows(old, dataset, is_whole)
    if old.calibration is not None and old.calibration.guaranteed:
        warnings.warn(
            "An update ends the calibration's guarantee, so intervals and sets are approximate. "
            "Calibrate the updated model again.",
            stacklevel=4,
        )

    fold, is_new = hold_out(dataset, old, seed)
    usual = objective.default_metric
    usual = old.objective.default_metric if usual == "loss" else usual
    cv = CrossValidation(
        dataset, [fold], objective, get_metric(usual, objective.task, old.quantiles)
    )
    start = Start(replace(old, schema=dataset.schema), config, lineage.n_epochs, is_whole)
    networks = _update_networks(cv, start, options, seed, budget)

    model = _assemble(cv, old, networks, is_new)
    model = carry.updated(model, dataset, old, 1 - len(dataset.sample) / lineage.n_rows)
    if is_whole:
        table, lineage = dataset.sample.table, replace(lineage, n_rows=len(dataset.sample))
        schema = replace(model.schema, fences=fit_fences(model.schema.columns, table))
        model = replace(model, schema=schema)
    model.metadata["fit_report"]["fit_seconds"] = budget.elapsed
    added = {"lineage": asdict(lineage), "sketches": joined_sketches(old, dataset)}
    return replace(model, metadata=model.metadata | added)


def _check_possible(old: Predictor, given: dict[str, Any]) -> None:
    if given.get("unsampled") is not None:
        raise ValueError(
            "An update holds its rows in memory, and cannot stream them. Give the new rows with a "
            "sample of the old ones, or fit anew."
        )
    if is_distributed():
        raise ValueError("An update runs in one process. Start it without torchrun.")
    if not {"config", "fit_report"} <= old.metadata.keys():
        raise ValueError("The model does not hold the settings of its fit. Fit anew.")


def _stored_config(old: Predictor, options: FitOptions) -> Config:
    stored = old.metadata["config"]
    config = Config(**{f.name: stored[f.name] for f in fields(Config) if f.name in stored})
    if not str(config.loss).startswith("<"):
        return config
    if not callable(loss := options.overrides.get("loss")):
        raise ValueError(
            f"The model was fitted with the function {config.loss} as its loss, which a file does "
            "not hold. Give it again in Python, with set_params(loss=...), and then update."
        )
    return replace(config, loss=loss)


def _objective(old: Predictor, config: Config, dataset: Dataset) -> Objective:
    """With the model's link, whichever these rows would suggest."""
    objective, y = get_objective(config.loss, old.target.task), dataset.sample.y
    if old.objective.link == LOG != objective.link:
        objective = replace(objective, link=LOG, scaling=log_scaling)
        if y.min() < 0:
            raise ValueError(
                "The model learnt the logarithm of its skewed target, so it cannot learn the "
                f"negative value {y.min():g}. Correct or drop such rows, or fit anew."
            )
    if not any(part.target_scale.all() for part in old.parts):
        raise ValueError("The model's target was constant, so it cannot learn others. Fit anew.")
    return objective


def _warn_of_old_rows(old: Predictor, dataset: Dataset, is_whole: bool) -> None:
    sketches = old.metadata.get("sketches", {})
    trained = {purpose: sketches[purpose] for purpose in sketches.keys() & {"training"}}
    if dataset.validation is not None:
        hashes = hashes_under(old.schema, dataset.validation)
        warn_of_repeats(trained, hashes, "validation", "the validation score is too good")
    if not is_whole and any(part.encoder.knows_targets for part in old.parts):
        harm = "the stored target means, which so few rows cannot replace, give their targets away"
        warn_of_repeats(trained, hashes_under(old.schema, dataset.sample), "given", harm)


def _update_networks(
    cv: CrossValidation, start: Start, options: FitOptions, seed: int, budget: Budget
) -> list[Updated]:
    parts, options = start.predictor.parts, replace(options, ray_address=None)
    chosen = choose_resources(options, cv.dataset, start.config)
    with open_workers(options, cv.dataset, start.config, chosen) as (workers, resources):
        tasks = (
            Task(
                number,
                partial(update_network, start=start, old=part, seed=fold_seed(seed, number)),
                budget.share(math.ceil((len(parts) - number) / workers.size)),
                lambda: None,
            )
            for number, part in enumerate(parts)
        )
        return [finish() for _, finish in workers.run(tasks, cv, resources)]


def _assemble(
    cv: CrossValidation, old: Predictor, networks: list[Updated], is_new: bool
) -> Predictor:
    dataset, held_out = cv.dataset, cv.dataset.validation_rows(cv.folds[0])
    name = model_metric(old).name
    scored = replace(cv, metric=choose_metric(name, old.quantiles, dataset.target, [held_out]))
    shares = [part.member_weights.sum() for part in old.parts]
    y_pred = np.average([network.rounds[-1][2] for network in networks], 0, shares)
    constant = cv.objective.constant_prediction(
        dataset.sample.y, dataset.sample.weights, dataset.n_classes
    )
    scores: dict[str, float | None] = dict.fromkeys(("validation", "baseline", "previous"))
    history = []
    if is_new:
        before = old.average_output(without_new_levels(held_out.table, old.schema))
        predictions = y_pred, np.tile(constant, (len(held_out), 1)), before
        scores = dict(zip(scores, map(scored.score, predictions), strict=True))
        history = [
            {"network": number, "fold": 0, "epoch": epoch, "train_loss": loss}
            | {"validation_score": scored.score(own), "seconds": seconds}
            for number, network in enumerate(networks)
            for epoch, loss, own, seconds in network.rounds
        ]
    train, first = cv.folds[0].train, networks[0]
    report = {
        "task": dataset.target.task,
        "n_updates": old.metadata["fit_report"].get("n_updates", 0) + 1,
        "n_train_rows": len(dataset.sample if train is None else train),
        "n_validation_rows": len(held_out) * is_new,
        "n_refit_rows": 0 if train is None else len(dataset.sample),
        "metric": scored.metric.name,
        "direction": scored.metric.direction,
        **{f"{kind}_score": score for kind, score in scores.items()},
        "baseline_prediction": constant.tolist(),
        "best_epoch": first.rounds[-1][0],
        "n_epochs": first.rounds[-1][0],
        "n_steps": sum(network.n_steps for network in networks),
        "stopped_by": "time_limit" if any(n.is_cut_short for n in networks) else "patience",
        "n_networks": len(networks),
        **first.report,
        "n_parameters": sum(network.report["n_parameters"] for network in networks),
        "streamed": False,
        "n_processes": 1,
    }
    model = replace(
        old,
        schema=dataset.schema,
        parts=tuple(network.pipeline for network in networks),
        metadata=old.metadata | {"fit_report": report, "history": history},
    )
    if is_new and len(held_out) >= LEAST_ROWS_FOR_INTERVALS:
        return _recalibrated(model, cv, y_pred)
    if old.calibration is None:
        return model
    return replace(model, calibration=replace(old.calibration, guaranteed=False))


def _recalibrated(model: Predictor, cv: CrossValidation, y_pred: np.ndarray) -> Predictor:
    factor, shift = quantile_correction(cv, y_pred)
    parts = tuple(
        replace(
            p, target_offset=p.target_offset * factor + shift, target_scale=p.target_scale * factor
        )
        for p in model.parts
    )
    held_out, y_pred = cv.predicted(y_pred)
    model = replace(model, parts=parts)
    return with_intervals(model, held_out.table, held_out.y, y_pred * factor + shift)
