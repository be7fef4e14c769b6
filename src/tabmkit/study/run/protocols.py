"""The named protocols. A study file may change their budgets and metrics."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Protocol:
    name: str
    classification_metric: str
    regression_metric: str = "rmse"
    search: str = "random"  # "tpe", or "random" with the default configuration first
    trials: int = 0
    seeds: int = 1
    ensemble_size: int = 1
    cv_folds: int | None = None  # cross-validation's folds; None for 64/16/20 splits
    stops_on_metric: bool = False  # early stopping watches the study's metric
    gives_validation: bool = True  # else a model gets those rows too, and their groups or times
    time_limit: float | None = None
    memory_limit_gb: float | None = None

    def metric(self, task: str) -> str:
        return self.regression_metric if task == "regression" else self.classification_metric


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("defaults", "log_loss"),
        Protocol("plain", "log_loss", gives_validation=False),
        Protocol(
            "tabm",
            "accuracy",
            search="tpe",
            trials=100,
            seeds=15,
            ensemble_size=5,
            stops_on_metric=True,
        ),
        Protocol(
            "kohli", "roc_auc", trials=100, cv_folds=4, time_limit=3 * 3600, memory_limit_gb=12
        ),
    )
}
