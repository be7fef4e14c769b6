"""The peers on large tables. Each is fitted on a dataset and returns its `predict`."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmarks.datasets import Dataset

Predict = Callable[[pd.DataFrame], np.ndarray]

DATE_TEXT = r"\d+[-/]\d+[-/]\d+"
STOPPED_LIGHTGBM = {
    "learning_rate": 0.05,
    "num_leaves": 127,
    "feature_fraction": 0.7,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "min_data_in_leaf": 40,
    "lambda_l2": 2,
    "cat_smooth": 30,
    "verbose": -1,
}


def tree_encoder(train: pd.DataFrame) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """Numbers stay, a date becomes four numbers, and any other column is a category."""
    others = train.select_dtypes(exclude=["number", "bool"])
    dates = [
        name for name in others if others[name].dropna().astype(str).str.match(DATE_TEXT).all()
    ]
    levels = {name: pd.Index(others[name].dropna().unique()) for name in others}

    def columns(name: str, values: pd.Series) -> list:
        if name in dates:
            date = pd.to_datetime(values, format="mixed", utc=True)
            day = (date - pd.Timestamp(0, tz="UTC")).dt.days
            return [day, date.dt.day_of_year, date.dt.day_of_week, date.dt.hour]
        if name not in levels:
            return [values.astype(float)]
        # Gaps and unseen levels share the code 0.
        return [pd.Categorical(levels[name].get_indexer(values) + 1, range(len(levels[name]) + 1))]

    def encode(X: pd.DataFrame) -> pd.DataFrame:
        encoded = [column for name in X for column in columns(name, X[name])]
        return pd.DataFrame({f"x{at}": column for at, column in enumerate(encoded)})

    return encode


def fit_catboost(
    train: Dataset, seed: int, threads: int, task_type: str = "CPU", n_rounds: int | None = None
) -> Predict:
    """Its own defaults, on every row."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    encode = tree_encoder(train.X)
    X = encode(train.X)
    model = (CatBoostClassifier if train.n_classes else CatBoostRegressor)(
        n_rounds,
        random_seed=seed,
        thread_count=threads,
        task_type=task_type,
        verbose=0,
        allow_writing_files=False,
    )
    model.fit(X, train.y, cat_features=list(X.select_dtypes("category")))
    predict = model.predict_proba if train.n_classes else model.predict
    return lambda X: predict(encode(X))


def fit_stopped_lightgbm(train: Dataset, seed: int, threads: int) -> Predict:
    """Stopped on the last tenth of the rows, then fitted on all with a tenth more rounds."""
    import lightgbm

    encode = tree_encoder(train.X)
    X, y = encode(train.X), train.y
    fitted, held = _last_tenth(train, seed)
    settings = STOPPED_LIGHTGBM | _lightgbm_objective(train.n_classes)
    settings |= {"seed": seed, "num_threads": threads}
    rows = lightgbm.Dataset(X.iloc[fitted], y[fitted])
    validation = rows.create_valid(X.iloc[held], y[held])
    stopped = lightgbm.train(settings | {"early_stopping_round": 40}, rows, 1500, [validation])
    model = lightgbm.train(settings, lightgbm.Dataset(X, y), round(1.1 * stopped.best_iteration))

    def predict(X: pd.DataFrame) -> np.ndarray:
        y_pred = model.predict(encode(X), num_threads=threads)
        return np.column_stack([1 - y_pred, y_pred]) if train.n_classes == 2 else y_pred

    return predict


def fit_stopped_xgboost(
    train: Dataset, seed: int, threads: int, device: str, n_rounds: int = 4000
) -> Predict:
    """Its own defaults but for a rate of 0.1, stopped on the last tenth of the rows."""
    from xgboost import XGBClassifier, XGBRegressor

    encode, (fitted, held) = tree_encoder(train.X), _last_tenth(train, seed)
    X, y = encode(train.X), train.y
    settings = {"n_estimators": n_rounds, "learning_rate": 0.1, "early_stopping_rounds": 40}
    settings |= {"device": device, "n_jobs": threads, "random_state": seed}
    model = (XGBClassifier if train.n_classes else XGBRegressor)(
        enable_categorical=True, **settings
    )
    model.fit(X.iloc[fitted], y[fitted], eval_set=[(X.iloc[held], y[held])], verbose=False)
    predict = model.predict_proba if train.n_classes else model.predict
    return lambda X: predict(encode(X))


def _last_tenth(train: Dataset, seed: int) -> list[np.ndarray]:
    """The other rows and the latest tenth, or a random one."""
    order = np.random.default_rng(seed).permutation(len(train.y))
    order = order if train.times is None else np.argsort(train.times, kind="stable")
    return np.split(order, [len(order) * 9 // 10])


def _lightgbm_objective(n_classes: int) -> dict:
    many = {"objective": "multiclass", "num_class": n_classes}
    return {0: {"objective": "regression"}, 2: {"objective": "binary"}}.get(n_classes, many)
