"""The numpydoc sections that several public docstrings share."""

from collections.abc import Callable
from inspect import cleandoc
from typing import TypeVar

Documented = TypeVar("Documented", bound=Callable[..., object])

SECTIONS = {
    "parameters": """
preset : {"default", "fast", "best", "paper"}, default="default"
    "default" trains up to four networks, "fast" one small one, and "best" 16 larger ones, or
    up to 64 within `time_limit`. "paper" trains as the TabM paper does, and never changes.
    The preset chooses every setting from `variant` to `loss`, `validation_fraction` and `refit`,
    that is left at None. `config_` shows what it chose.
variant : {"tabm", "mini", "packed", "naive"}, default=None
    What the members share. In "tabm" and "naive", which differ in their initial values, they
    share the weights and have adapters in every block. "mini" has only the first adapter, and
    "packed" shares nothing.
k : int, default=None
    The number of members in each network.
n_blocks : int, default=None
    The number of hidden layers.
d_block : int, default=None
    The width of the hidden layers.
dropout : float in [0, 1), default=None
    The dropout rate after each hidden layer.
numerical_transform : {"quantile", "robust", "standard", "none"}, default=None
    How numeric columns are scaled. "quantile" maps them to a normal distribution, and "robust"
    is linear in the bulk and logarithmic in the tails.
embedding : str, default=None
    The embedding of numeric columns: "piecewise", "periodic", "periodic-lite", "linear-relu",
    "cosine" or "none".
n_bins : int, default=None
    The largest number of bins in a piecewise embedding, at most 4096.
d_embedding : int, default=None
    The width of each numeric column's embedding.
n_frequencies : int, default=None
    The number of frequencies in a periodic embedding.
frequency_scale : float, default=None
    The scale of the initial frequencies in a periodic or cosine embedding.
share_batches : bool, default=None
    Whether all members see the same batches.
optimizer : {"adamw", "muon"}, default=None
    "muon" updates the hidden layers' weights with Muon, and the rest with AdamW.
learning_rate : float, default=None
    AdamW's learning rate. Muon's is ``config_["muon_rate_ratio"]`` times that.
weight_decay : float, default=None
    Decoupled weight decay. Biases, linear embeddings and frequencies have none.
gradient_clip : float, default=None
    The largest gradient norm. 0 turns clipping off.
batch_size : int, default=None
    The number of rows that each member sees in a step.
max_epochs : int, default=None
    The largest number of passes over the training rows.
patience : int, default=None
    After this many epochs without a better validation score, "paper" stops and the other
    presets lower the learning rate to zero. 0 turns this off.
n_bags : int, default=None
    The number of networks, each validated on another cross-validation fold. With `X_val`, all
    are validated on those rows.
metric : str or callable, default=None
    The validation metric, which chooses the epoch that is kept. For a classifier "log_loss",
    "brier", "accuracy", "balanced_accuracy", "roc_auc", "average_precision" or "f1"; for a
    regressor "rmse", "mse", "mae", "r2", "mape", "rmsle", "poisson_deviance", "gamma_deviance" or
    "tweedie_deviance:1.5", with a power from 1 to 2.
    A function is called as ``metric(y_true, y_pred)`` on NumPy arrays, with
    ``sample_weight=`` if rows are weighted. Whether higher is better is found by trying it,
    unless the function has the attribute ``greater_is_better``.
loss : str or callable, default=None
    The training loss. For a classifier "log_loss" or "brier"; for a regressor "mse", "mae",
    "huber" or quantiles, as in "quantile:0.1,0.5,0.9"; for counts and amounts "poisson", "gamma"
    or "tweedie:1.5", with a power from 1 to 2, which predict positive means. A function is called
    as ``loss(outputs, target)`` on tensors, and returns a value for each row. Without a `metric`,
    it also chooses the epoch. A regressor standardises the target for it, unless it has the
    attribute ``link``: with "identity" the outputs are the prediction, and with "log" its
    logarithm.
categorical_features : sequence of str or int, default=None
    The names or positions of columns to read as categories, besides those recognised as such.
class_weight : dict or "balanced", default=None
    For a classifier only: a weight for each label, or weights that make all classes count
    equally. They multiply the rows' weights, in validation too.
validation_fraction : float in (0, 1), default=None
    The share of rows held out for validation, when there are neither folds nor `X_val`.
refit : bool, default=None
    Whether each network, once validation has stopped it, goes on to learn from every row. True
    includes `X_val`. Scores, intervals and `oof_predictions_` come from before that.
time_limit : float, default=None
    Seconds for a fit. Except in "paper", the learning rate falls to zero by then. Training stops
    within an epoch if need be, but reading the table, one step and one validation always happen.
checkpoint_dir : str or path-like, default=None
    A folder from which the same fit resumes after it was killed.
ray_address : str, default=None
    The address of a Ray cluster that trains the networks.
device : str, default="auto"
    "cpu", "cuda" or "cuda:N". "auto" is a GPU if one works and the fit is large enough to gain.
precision : {"auto", "float32", "bfloat16"}, default="auto"
    The precision of matrix products in training. "auto" is bfloat16 where that is faster.
    Weights are always kept in float32.
n_jobs : int, default=None
    The number of threads, at most the cores that the process may use. None is the physical cores,
    or the limit of OMP_NUM_THREADS, and -1 is every core.
random_state : int or RandomState, default=None
    One seed gives one model on the same kind of processor, unless a time limit cuts training
    short. Where PyTorch trains, the number of threads must be the same too.
verbose : int, default=0
    1 shows a progress bar on standard error, and 2 adds a line for each epoch.
category_statistics : bool, default=None
    Whether categories with many levels also get counts and target means, as do numbers whose
    exact values matter, such as codes. None turns them on, except in "paper".
min_support : int, default=3
    The fewest training rows, or groups, behind a level, word or target mean that the model keeps.
    Rarer ones count as unseen, so that its files do not show them. 1 keeps them all.
exposure : str or int, default=None
    The name or position of a column of X, such as the years insured, by which the predicted rate
    is multiplied. It needs a loss with a log link, and is not a feature.
offset : str or int, default=None
    The name or position of a column of X that is added before the link: to a regressor's
    prediction, to its logarithm under a log link, or to the log-odds of the second of two
    classes. It is not a feature.
monotonic_cst : dict or array-like of shape (n_features,), default=None
    For numeric columns, by name or in order: 1 if the prediction never falls as the column
    rises, -1 if it never rises, and 0 for no constraint. A classifier needs two classes, and
    constrains the probability of the second. It holds for every row, in or beyond training's
    range.
text_features : sequence of str or int, default=None
    The names or positions of the columns to read as free text, by their words and pieces of
    words. None recognises such columns, except in "paper". An empty list turns text off.
""",
    "attributes": """
config_ : dict
    The settings as the preset resolved them, for the first network. Keys that are not parameters
    are internal.
columns_ : list of dict
    Each column's "name", the "kind" that it was read as, and the "reason".
history_ : list of dict
    For each epoch: "network", "fold", "epoch", "train_loss", "validation_score" and "seconds".
fit_report_ : dict
    A summary of the fit, with "validation_score", "baseline_score", "stopped_by" and
    "fit_seconds" among its keys.
oof_predictions_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
    Only after a fit on folds: each row's probabilities or values from the network that had not
    trained on it, or NaN. The model file does not store them.
n_members_ : int
    The number of members in all networks together.
member_weights_ : ndarray of shape (n_members_,)
    Each member's share of the prediction.
predictor_ : Predictor
    The model as NumPy arrays, which predicts without PyTorch or scikit-learn.
feature_importances_ : ndarray of shape (n_features_in_,)
    How far each column moves the prediction, as shares that sum to 1. The method
    `feature_importance` measures how much each lowers the error on rows that you give.
n_features_in_ : int
    The number of columns seen during `fit`.
feature_names_in_ : ndarray of shape (n_features_in_,)
    The columns' names, if they had any.
""",
    "X": """
X : dataframe, array-like, sparse matrix, dict or list of dict
    One record, several records, or a table, with the columns of training. They are matched by
    name, or by position if they have no names.
""",
    "y": """
y : array-like of shape (n_samples,) or (n_samples, n_targets)
    Labels, several labels for each row (a 0/1 matrix or lists of tags), a regressor's targets,
    or times and events.
""",
    "training_X": """
X : dataframe, array-like or sparse matrix of shape (n_samples, n_features)
    The table as it comes, with numbers, categories, dates and missing values.
""",
    "fit_keywords": """
sample_weight : array-like of shape (n_samples,), default=None
    The rows' weights. Rows of weight zero are left out.
X_val : dataframe, array-like or sparse matrix, default=None
    Validation rows, which are never trained on. Without them, rows are split off `X`.
y_val : array-like, default=None
    The validation rows' labels or targets.
sample_weight_val : array-like, default=None
    The validation rows' weights.
groups : str or array-like of shape (n_samples,), default=None
    Each row's group, or the name of that column of `X`. Whole groups are held out for validation,
    and a row's target means come from other groups.
times : str or array-like of shape (n_samples,), default=None
    Each row's date or number, or the name of that column of `X`. The latest rows are held out for
    validation, and a row's target means come from earlier rows. If `X` has the column, a regressor
    may carry each series' trend on beyond training.
""",
    "callback": """
callback : callable, default=None
    Called after each validated epoch with a dict: its entry of `history_`, and "is_best". If it
    returns True, training ends and the best model so far is kept.
""",
    "strict": """
strict : bool, default=False
    Whether a level that training never saw raises a `ValueError`.
""",
    "coverage": """
coverage : float in (0, 1), default=0.9
    How often the truth should be covered. It is approximate until the model is calibrated.
""",
    "embedding_forward": """
Embeds the features.

Parameters
----------
x : Tensor of shape (..., n_features)
    The inputs.

Returns
-------
Tensor of shape (..., n_features, d_embedding)
""",
    "linear_forward": """
Applies each member's linear map.

Parameters
----------
x : Tensor of shape (batch, k, d_in)
    The inputs.

Returns
-------
Tensor of shape (batch, k, d_out)
""",
}


def with_sections(documented: Documented) -> Documented:
    """Replaces each line such as ``{X}`` in the docstring by that section."""
    if documented.__doc__:  # `python -OO` strips docstrings
        sections = {name: text.strip() for name, text in SECTIONS.items()}
        documented.__doc__ = cleandoc(documented.__doc__).format_map(sections)
    return documented
