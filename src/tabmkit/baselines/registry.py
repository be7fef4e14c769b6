"""Every model's name."""

from pkgutil import resolve_name

from tabmkit.baselines import tabm
from tabmkit.baselines.libraries import boosters, foreign, scikit_learn
from tabmkit.baselines.libraries.fitting import with_library_defaults
from tabmkit.baselines.model import Entry
from tabmkit.io.names import nearest
from tabmkit.optional_torch import require_torch

# A network is named by its place in `networks`, and imported on use: on macOS, the OpenMP runtimes
# of PyTorch and of the boosters crash in one process.
MODELS: dict[str, Entry | str] = {
    "linear": scikit_learn.LINEAR,
    "random-forest": scikit_learn.RANDOM_FOREST,
    "sklearn-mlp": scikit_learn.MLP,
    "hist-gradient-boosting": scikit_learn.HIST_GRADIENT_BOOSTING,
    "xgboost": boosters.XGBOOST,
    "lightgbm": boosters.LIGHTGBM,
    "catboost": boosters.CATBOOST,
    "hist-gradient-boosting-default": with_library_defaults(scikit_learn.HIST_GRADIENT_BOOSTING),
    "xgboost-default": with_library_defaults(boosters.XGBOOST),
    "lightgbm-default": with_library_defaults(boosters.LIGHTGBM),
    "catboost-default": with_library_defaults(boosters.CATBOOST),
    "mlp": "mlp:PLAIN",
    "mlp-ple": "mlp:PLE",
    "mlp-plr": "mlp:PLR",
    "mlp-plr-lite": "mlp:PLR_LITE",
    "resnet": "resnet:MODEL",
    "snn": "snn:MODEL",
    "dcnv2": "dcnv2:MODEL",
    "autoint": "autoint:MODEL",
    "mlp-mixer": "mlp_mixer:MODEL",
    "ft-transformer": "ft_transformer:MODEL",
    "saint": "saint:MODEL",
    "t2g-former": "t2g_former:MODEL",
    "excelformer": "excelformer:MODEL",
    "trompt": "trompt:MODEL",
    "tabr": "tabr:PLAIN",
    "tabr-plr": "tabr:PLR",
    "modernnca": "modernnca:PLAIN",
    "modernnca-plr": "modernnca:PLR",
    "tabm": tabm.paper("tabm"),
    "tabm-shared-batches": tabm.paper("tabm", shares=True),
    "tabm-greedy": tabm.GREEDY,
    "tabm-ple": tabm.paper("tabm", "piecewise"),
    "tabm-mini": tabm.paper("mini"),
    "tabm-mini-ple": tabm.paper("mini", "piecewise"),
    "tabm-packed": tabm.paper("packed"),
    "tabm-naive": tabm.paper("naive"),
    "tabmkit-default": tabm.preset("default"),
    "tabmkit-fast": tabm.preset("fast"),
    "tabmkit-best": tabm.preset("best"),
    "tabmkit-paper": tabm.preset("paper"),
}


def find(name: str, task: str | None = None) -> Entry:
    """A registered model, or the estimator at an import path, which must suit the `task`."""
    if isinstance(entry := MODELS.get(name), str):
        require_torch(f"The model {name!r}")
        return resolve_name(f"tabmkit.baselines.networks.{entry}")
    if entry:
        return entry
    if "." in name:
        return foreign.imported(name, task)
    raise ValueError(
        f"Unknown model {name!r}. {nearest(name, MODELS)} Other estimators go by their import "
        "path, such as 'sklearn.svm.SVC'."
    )
