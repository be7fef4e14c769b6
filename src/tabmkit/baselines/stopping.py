"""Each model's stopping rule as a sentence for a methods section, given its settings."""

from tabmkit.baselines.model import Settings

linear = "It ran to convergence, or for at most {max_iter:,} iterations.".format_map
forest = "All {n_estimators:,} trees were grown, without early stopping.".format_map
sklearn_mlp = (
    "It ran at most {max_iter:,} epochs, and stopped after 10 without a better score on 10% of the "
    "training rows (with early_stopping) or a better training loss."
).format_map
imported = "Stopping was left to the estimator, which was not given the validation rows.".format_map


def booster(settings: Settings, *, keeps_best: bool = False) -> str:
    """`keeps_best` is what the library does by default when it is given validation rows."""
    if settings["patience"] is not None:
        return (
            f"{_early(settings, 'round', settings['n_estimators'])}, and the best round was kept."
        )
    kept = "the last was kept" + ", or the best if it was given validation rows" * keeps_best
    return f"As is the library's default, all {settings['n_estimators']:,} rounds ran, and {kept}."


def histogram_booster(settings: Settings) -> str:
    if settings["patience"] is None:
        return (
            f"It ran at most {settings['n_estimators']:,} rounds. As is the library's default, it "
            "stopped early only with over 10,000 training rows: after 10 rounds without a better "
            "loss on 10% of them."
        )
    held_out = ", measured on 20% of the training rows" if settings["patience"] else ""
    return f"{_early(settings, 'round', settings['n_estimators'])}{held_out}. All rounds were kept."


def network(settings: Settings) -> str:
    return f"{_early(settings, 'epoch', settings['max_epochs'])}, and the best epoch was restored."


def tabm(settings: Settings) -> str:
    """The preset sets `patience`, `max_epochs` and `metric` unless they are given."""
    if settings["preset"] != "paper":
        return (
            "The learning rate was held until the validation metric stalled (patience) or the last "
            "epoch (max_epochs) came near, and then fell to zero. The best epoch was restored."
        )
    frozen = {"patience": 16, "max_epochs": 10_000, "metric": "accuracy or RMSE"}
    return network({**frozen, **settings})


def _early(settings: Settings, step: str, most: int) -> str:
    if not settings["patience"]:
        return f"All {most:,} {step}s ran"
    watched = "score" if settings.get("metric") else "loss"
    return (
        f"Training stopped after {settings['patience']:,} {step}s without a better validation "
        f"{watched}, or after {most:,} {step}s in all"
    )
