"""Errors that name our argument where a program gives one of CatBoost's."""

from collections.abc import Iterable

_SIZE = 'preset ("fast", "default" or "best")'
OURS = {
    "cat_features": "the estimator's categorical_features; strings are categories without it",
    "embedding_features": "nothing: a column of lists of numbers is an embedding",
    "eval_set": "fit(X, y, X_val=..., y_val=...)",
    "use_best_model": "nothing: the best epoch is always kept",
    "early_stopping_rounds": "the estimator's patience, in epochs",
    **dict.fromkeys(("iterations", "n_estimators"), f"{_SIZE}, time_limit or max_epochs"),
    **dict.fromkeys(("depth", "max_depth"), f"{_SIZE}, or n_blocks and d_block"),
    **dict.fromkeys(("class_weights", "auto_class_weights", "scale_pos_weight"), "class_weight"),
    "loss_function": "loss",
    "eval_metric": "metric",
    "l2_leaf_reg": "weight_decay",
    "monotone_constraints": "monotonic_cst",
    "baseline": "the estimator's offset or exposure, which names a column of X",
    "has_time": "fit(X, y, times=...)",
    "init_model": "that model's update(X, y)",
    "snapshot_file": "the estimator's checkpoint_dir",
    "callbacks": "callback",
    "thread_count": "n_jobs",
    "task_type": "device",
    "random_seed": "random_state",
    "silent": "the estimator's verbose",
}
# Where the command line has another name.
FLAGS = {
    "eval_set": "--validation",
    "has_time": "--time-column",
    "init_model": "--from",
    "random_seed": "--seed",
    "snapshot_file": "--checkpoint-dir",
}


def refuse_catboost_names(names: Iterable[str], error: type[Exception] = TypeError) -> None:
    if found := [f"For {name}, use {OURS[name]}." for name in names if name in OURS]:
        raise error(" ".join(["TabM does not take CatBoost's arguments.", *found])) from None
