"""A whole update: a model and further rows in, a new model out.

It is a fit with start values. Given the old rows too, and new ones that bring something new, it is
a fresh fit, which nothing beats. Given only new rows, the old weights hold their ground for the
rows that are absent.
"""

import warnings
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np

from tabmkit.backends.interface import is_distributed
from tabmkit.fitting.assembly import held_out_prediction
from tabmkit.fitting.bagging import Bag, fold_seed
from tabmkit.fitting.calibration import usual_error
from tabmkit.fitting.dataset import Dataset, Sample, by_name, read_dataset
from tabmkit.fitting.driver import Job
from tabmkit.fitting.model import fit_model
from tabmkit.fitting.phases import UPDATE, training_rows
from tabmkit.fitting.plan import FitOptions, Plan
from tabmkit.fitting.presets import Config
from tabmkit.fitting.scoring import choose_metric, model_metric
from tabmkit.fitting.trend import continued
from tabmkit.fitting.updating.carry import with_old_background, with_old_profile
from tabmkit.fitting.updating.further import train_further
from tabmkit.fitting.updating.lineage import (
    LEAST_HELD_OUT,
    Lineage,
    certainly_new,
    count_absent,
    hold_out,
    joined_sketches,
)
from tabmkit.io.frames import as_frame
from tabmkit.objectives.objective import LOG, Objective, get_objective, log_scaling
from tabmkit.runtime import Predictor
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables.new_levels import without_new_levels
from tabmkit.tables.profile import fit_fences
from tabmkit.training.budget import Budget

# If fewer of all rows than this are absent, the update counts as given them all.
LEAST_LEFT_OUT = 0.1
# A fresh fit pays from this many rows for each old one, or from this error on the new rows over
# that on old ones which it had not seen.
MOST_GROWTH, MOST_ERROR_RATIO = 1.25, 1.1


def update_model(
    old: Predictor, X: Any, y: Any, given: dict[str, Any], options: FitOptions, budget: Budget
) -> Predictor:
    """`given` holds keywords of `read_dataset`. Of the options' settings, only a function as the
    loss counts: the others are the model's own."""
    _check_possible(old, given)
    given = _with_remembered_columns(old, X, given)
    config, lineage, seed = _stored_config(old, options), Lineage.of(old), options.draw_seed()
    params = old.metadata.get("params", {})
    given = given | {name: params.get(name) for name in ("categorical_features", "monotonic_cst")}
    if params.get("text_features") is not None or params.get("preset") != "paper":
        given["text_features"] = params.get("text_features")
    dataset = read_dataset(X, y, old.target.task, known=(old.schema, old.target), **given)
    sample, objective = dataset.sample, _objective(old, config, dataset)
    n_absent, is_new = count_absent(old, sample), certainly_new(old, sample)
    left_out = n_absent / (n_absent + len(sample))
    left_out *= left_out >= LEAST_LEFT_OUT
    _warn_of_stale(old, dataset)
    if old.schema.trend and left_out:
        dataset = continued(old, dataset, objective)

    fold = hold_out(dataset, is_new, seed)
    held_out = [dataset.validation_rows(fold)]
    metric = choose_metric(model_metric(old).name, old.quantiles, dataset.target, held_out)
    absent_share = min(n_absent / lineage.n_rows, 1) * bool(left_out)
    plan = Plan(dataset, [fold] * len(old.parts), objective, metric, left_out, absent_share)
    refit = fold.train is not None
    config = replace(config, n_bags=len(old.parts), n_rounds=1, cross_validate=False, refit=refit)
    jobs = [
        Job(UPDATE, fold, _config_of(part, config), own, own, old=part)
        for number, part in enumerate(old.parts)
        for own in [fold_seed(seed, number)]
    ]
    options = replace(options, ray_address=None, checkpoint_dir=None, verbose=0, callback=None)
    if not left_out and (old.schema.trend or _needs_fresh_fit(old, plan, jobs[0], is_new)):
        del jobs
        model, plan, bag = fit_model(dataset, _as_fitted(old, config, options), budget)
        kept = {name: model.metadata[name] for name in ("config", "unseen_error")}
    else:
        (model, bag), kept = train_further(old, plan, config, jobs, options, budget), {}
    if bag.stopped_by == "interrupt":
        raise KeyboardInterrupt

    report = model.metadata["fit_report"] | _honest_scores(old, plan, bag, is_new)
    report["n_updates"] = old.metadata["fit_report"].get("n_updates", 0) + 1
    lineage = replace(lineage, n_rows=len(sample) + round(n_absent * bool(left_out)))
    metadata: dict[str, Any] = (
        old.metadata
        | kept
        | {
            "fit_report": report,
            "history": model.metadata["history"] if report["n_validation_rows"] else [],
            "lineage": asdict(lineage),
            "never_negative": old.is_never_negative and bool(sample.y.min() >= 0),
            "roles": old.metadata.get("roles", {})
            | {k: name for k, name in dataset.roles.items() if name},
            "sketches": joined_sketches(old, dataset),
        }
    )
    model = replace(model, metadata=metadata, decision_threshold=old.decision_threshold)
    model = with_old_profile(with_old_background(model, old, left_out), old, dataset, left_out)
    if not left_out:
        fences = fit_fences(model.schema.columns, sample.table)
        model = replace(model, schema=replace(model.schema, fences=fences))
    report["fit_seconds"] = budget.elapsed
    return model


def _needs_fresh_fit(old: Predictor, plan: Plan, first: Job, is_new: np.ndarray) -> bool:
    sample = plan.dataset.sample
    if len(sample) > MOST_GROWTH * Lineage.of(old).n_rows or training_rows(first, plan).has_changed:
        return True
    if not is_new.any():
        # Rows that cannot be told from the old ones may still be new.
        return len(sample) > Lineage.of(old).n_rows or not Lineage.of(old).is_sketched
    rows, expected = sample.take(np.flatnonzero(is_new)), old.metadata.get("unseen_error")
    return (
        expected is None
        or usual_error(plan, rows, _before(old, rows)) > MOST_ERROR_RATIO * expected
    )


def _as_fitted(old: Predictor, config: Config, options: FitOptions) -> FitOptions:
    """The options of the model's own fit. A chosen set of networks keeps their shapes."""
    params, report = old.metadata.get("params", {}), old.metadata["fit_report"]
    preset = params.get("preset", "default")
    overrides = {f.name: params[f.name] for f in fields(Config) if params.get(f.name) is not None}
    overrides |= {"loss": config.loss, "metric": model_metric(old).name}
    if preset == "best" or "pruning" in old.metadata.get("sketches", {}) or "pruned_from" in report:
        first, *others = map(_shape_of, old.parts)
        overrides |= first | {"n_bags": len(old.parts), "variations": others}
        overrides |= {"cross_validate": False, "most_epochs_in_all": 0}
    return replace(options, preset=preset.replace("best", "default"), overrides=overrides)


def _honest_scores(old: Predictor, plan: Plan, bag: Bag, is_new: np.ndarray) -> dict[str, Any]:
    """On the validation rows that neither model has trained on."""
    is_known = ~np.isnan(bag.prediction[:, 0])
    if plan.dataset.validation is None:
        is_known &= is_new[plan.validated] & (plan.folds[0].train is not None)
        is_known &= is_known.sum() >= LEAST_HELD_OUT
    scores: dict[str, Any] = dict.fromkeys(("validation_score", "baseline_score", "previous_score"))
    if is_known.any():
        rows = plan.dataset.held_out.take(plan.validated[is_known])
        predictions = (
            held_out_prediction(plan, bag)[is_known],
            np.tile(plan.constant_prediction(), (len(rows), 1)),
            _before(old, rows),
        )
        scores = {
            name: plan.metric(rows.y, y, rows.weights)
            for name, y in zip(scores, predictions, strict=True)
        }
    return scores | {"n_validation_rows": int(is_known.sum())}


def _before(old: Predictor, rows: Sample) -> np.ndarray:
    return old.average_output(without_new_levels(rows.table, old.schema))


def _shape_of(part: Pipeline) -> dict[str, Any]:
    spec, embedding = part.network.spec, part.network.spec.embedding
    shape = {name: getattr(spec, name) for name in ("variant", "k", "n_blocks", "d_block")}
    shape |= {"embedding": embedding.kind, "d_embedding": embedding.width}
    return shape | {name: getattr(embedding, name) for name in ("n_frequencies", "frequency_scale")}


def _config_of(part: Pipeline, config: Config) -> Config:
    shape = _shape_of(part)
    kinds = (config.of_network(number) for number in range(1 + len(config.variations)))
    alike = (c for c in kinds if (c.embedding, c.variant) == (shape["embedding"], shape["variant"]))
    return replace(next(alike, config), **shape)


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


def _with_remembered_columns(old: Predictor, X: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The columns that gave the fit its weights, groups and times do so again."""
    given, frame = dict(given), as_frame(X)
    for argument, name in old.metadata.get("roles", {}).items():
        if given.get(argument) is not None:
            continue
        if frame.has_names and name in frame.names:
            given[argument] = by_name(argument, name, X)
        elif argument == "sample_weight":
            source = f"the column {name!r}, which these rows lack" if name else "sample_weight"
            raise ValueError(
                f"The model was fitted with weights from {source}. Give these rows theirs, or "
                "weights of 1 if they all count alike."
            )
    return given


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


def _warn_of_stale(old: Predictor, dataset: Dataset) -> None:
    if rows := dataset.validation:
        table = without_new_levels(rows.table, old.schema)
        old.warn_if_trained_on(table, rows.y, "validation", "the validation score is too good")
    if old.is_calibrated:
        warnings.warn(
            "An update ends the calibration's guarantee, so intervals and sets are approximate. "
            "Calibrate the updated model again.",
            stacklevel=5,
        )
