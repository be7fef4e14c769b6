"""Writes a release's model files, study folders and interface, from generated data.

Run it once for each release, with that release installed. What it wrote is never changed.

    python tests/release/write_samples.py
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import observations
import pandas as pd
import psutil

import tabmkit
from tabmkit import TabMClassifier, TabMRegressor, TabMSurvival
from tabmkit.study import run_study

FOLDER = Path(__file__).parent / tabmkit.__version__
TARGETS = ["price", "weight", "grade", "sold", "claims", "heavy"]
TINY = {"k": 2, "d_block": 8, "n_blocks": 2, "n_bins": 4, "d_embedding": 4, "n_frequencies": 4}
TINY |= {"max_epochs": 8, "batch_size": 32, "random_state": 0}
NARROW = ["size", "age", "plan"]
PLANS = ["Basic", "basic", " BASIC ", "Plus  One", "plus one", "Café", "CAFÉ", "N/A", ""]
WORDS = ["poor", "late", "plain", "fine", "quick", "superb"]
STUDY = """\
protocol = "tabm"
trials = 2
seeds = 2
ensemble_size = 2
max_rows = 100

[[datasets]]
name = "prices"
file = "train.csv"
target = "price"
drop = ["weight", "grade", "sold", "claims", "heavy"]
time_column = "day"

[[datasets]]
name = "grades"
file = "train.csv"
target = "grade"
drop = ["price", "weight", "sold", "claims", "heavy"]

[[models]]
name = "linear"

[[models]]
name = "tabm"
settings = { k = 2, d_block = 8, n_blocks = 1, max_epochs = 2 }
"""


def generate(n_rows, seed):
    rng = np.random.default_rng(seed)
    size, shop, plan = (
        rng.normal(size=n_rows),
        rng.integers(40, size=n_rows),
        rng.integers(9, size=n_rows),
    )
    days = rng.integers(900, size=n_rows)
    price = size + np.sin(shop) + plan // 3 + days / 500 + rng.normal(0, 0.4, n_rows)
    table = pd.DataFrame(
        {
            "size": size,
            "age": rng.lognormal(size=n_rows),
            "is_new": rng.random(n_rows) < 0.4,
            "plan": np.array(PLANS)[plan],
            "zone": rng.choice(["1", "1.0", "2", "2.50", "2.5", "north"], n_rows),
            "shop": [f"Shop {number}" for number in shop],
            "day": pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D"),
            "constant": 1,
            "price": price,
            "weight": size**2 + rng.normal(0, 0.3, n_rows),
            "grade": np.array(["Low", "Mid", "Top"])[np.digitize(price, [1.2, 2.6])],
            "sold": (price > 2).astype(int),
            "heavy": (abs(size) > 0.7).astype(int),
            "years": (years := rng.integers(1, 5, n_rows)),
            "claims": rng.poisson(years * np.exp(size / 2)),
            "shop_code": shop * 17 % 40,
            "remarks": [f"a {WORDS[each % 6]} and {WORDS[each // 7]} shop" for each in shop],
            "look": [
                str([round(x, 3) for x in (a, b / 40, a * b / 40)])
                for a, b in zip(size.tolist(), shop.tolist(), strict=True)
            ],
            "cost": (cost := rng.uniform(100, 900, n_rows)).round(2),
            "revenue": (cost + 3 * price).round(2),
        }
    )
    for column in ("age", "day"):
        table[column] = table[column].mask(
            rng.random(n_rows) < 0.15 * (column == "age" or seed > 0)
        )
    return table.round(dict.fromkeys(["size", "age", "price", "weight"], 3))


def new_rows():
    """With spellings, levels, gaps and extremes that training never saw."""
    rows = generate(12, seed=2)
    rows["plan"] = [*PLANS[2:], "PLUS ONE", "cafe\u0301", "\uff22asic", "premium", "null"]
    rows.loc[0, ["size", "shop", "zone"]] = [40.0, "Shop 99", "2.500"]
    rows.loc[1, ["size", "shop", "day"]] = [np.nan, " SHOP  7", pd.Timestamp("2031-05-06")]
    rows.loc[2, "day"] = pd.NaT
    return rows


def fit_models():
    train, held_out = (tabmkit.read_table(FOLDER / name) for name in ("train.csv", "held_out.csv"))
    wide = train.columns.difference(TARGETS, sort=False)

    def fit(target, columns=NARROW, preset="fast", **settings):
        has_classes = target in ("grade", "sold", ["sold", "heavy"])
        estimator = TabMClassifier if has_classes else TabMRegressor
        return estimator(preset=preset, **TINY | settings).fit(train[columns], train[target])

    models = {
        "default-regressor": fit("price", wide, "default"),
        "default-classifier": fit("grade", wide, "default"),
        "fast": fit("sold", wide, class_weight={0: 1.0, 1: 2.0}),
        "paper": fit("price", wide, "paper"),
        "best": fit("price", preset="best", n_bags=1),
        "quantiles": fit("price", loss="quantile:0.1,0.5,0.9", n_bags=2),
        "median": fit("price", loss="quantile:0.5", numerical_transform="standard"),
        "multi-output": fit(["price", "weight"], numerical_transform="none"),
        "calibrated-regressor": fit("price").calibrate(held_out[NARROW], held_out.price),
        "calibrated-classifier": fit("grade").calibrate(held_out[NARROW], held_out.grade),
        "pruned": fit("price", k=4, n_bags=2).prune(held_out[NARROW], held_out.price, 3),
        "streamed": TabMRegressor(preset="fast", **TINY).fit_files(
            FOLDER / "train.csv", "price", drop=TARGETS[1:], stream=True
        ),
        "exposure": fit("claims", [*NARROW, "years"], loss="poisson", exposure="years"),
        "offset": fit("sold", [*NARROW, "years"], offset="years"),
        "monotone": fit("price", monotonic_cst={"size": 1}),
        "text": fit("price", ["size", "remarks"], text_features=["remarks"]),
        "exact-values": TabMRegressor(preset="fast", **TINY).fit(
            (many := generate(2000, seed=3))[["size", "shop_code"]], many.price
        ),
        "contrasts": TabMRegressor(preset="fast", **TINY).fit(
            many[["cost", "revenue"]], many.price
        ),
        "trend": TabMRegressor(preset="fast", **TINY).fit(
            (dated := many.dropna(subset="day"))[["size", "day"]],
            (dated.price + (dated.day - dated.day.min()).dt.days / 50).rename("price"),
            times="day",
        ),
        "vector": fit("price", ["age", "look"]),
        "survival": TabMSurvival(preset="fast", **TINY).fit(
            train[NARROW], train[["years", "sold"]]
        ),
        "corrected": fit("sold").calibrate(held_out[NARROW], held_out.sold, probabilities=True),
        "threshold": fit("sold").with_threshold(0.2),
        "multilabel": fit(["sold", "heavy"]),
        "updated": fit("price").update(held_out[NARROW], held_out.price),
        "tuned": tabmkit.tune(fit("sold"), train[NARROW], train.sold, n_trials=2),
    }
    assert models["contrasts"].predictor_.parts[0].encoder.blocks["contrasts"]
    assert models["trend"].fit_report_["trend"]
    for variant in ("tabm", "mini", "packed", "naive"):
        models[f"variant-{variant}"] = fit("grade", variant=variant)
    for embedding in ("piecewise", "periodic", "periodic-lite", "linear-relu", "cosine", "none"):
        models[f"embedding-{embedding}"] = fit("sold", embedding=embedding)
    return models


def write_model(name, model, scratch):
    path, rows_path = FOLDER / "models" / f"{name}.tabm", FOLDER / "new.csv"
    model.save(path)
    model, rows, task = tabmkit.load(path), pd.read_csv(rows_path), model.fit_report_["task"]
    seen = {
        "task": task,
        "predictions": observations.predictions(model, rows, task),
        "attributes": observations.attributes(model),
        "command_line": observations.command_line(path, rows_path, task),
        "onnx": observations.onnx_model(model.predictor_, rows, scratch),
    }
    rounded = json.loads(json.dumps(seen), parse_float=lambda text: float(f"{float(text):.7g}"))
    path.with_suffix(".json").write_text(json.dumps(rounded) + "\n")


def write_studies():
    study = FOLDER / "study.toml"
    study.write_text(STUDY)
    run_study(study, FOLDER / "finished-study", n_workers=1, verbose=False)
    # Killed during the second dataset's first search.
    trials = FOLDER / "killed-study" / "trials.jsonl"
    command = ["study", "run", study, "-o", trials.parent, "--workers", "1"]
    with subprocess.Popen([sys.executable, "-m", "tabmkit", *command]) as process:
        while process.poll() is None and not (
            trials.exists() and trials.read_text().count("\n") > 4
        ):
            time.sleep(0.001)
        runner = psutil.Process(process.pid)
        runner.suspend()
        for each in [*runner.children(recursive=True), runner]:
            each.kill()
    for lock in FOLDER.glob("*/.lock"):
        lock.unlink()


def main():
    (FOLDER / "models").mkdir(parents=True)
    tables = {"train": generate(240, seed=0), "held_out": generate(60, seed=1), "new": new_rows()}
    for name, table in tables.items():
        table.to_csv(FOLDER / f"{name}.csv", index=False)
    with tempfile.TemporaryDirectory() as scratch:
        for name, model in fit_models().items():
            write_model(name, model, Path(scratch))
    write_studies()
    interface = {
        "python": observations.python_interface(),
        "commands": observations.commands(),
        "baselines": observations.baseline_settings(),
        "fitted": observations.fitted_attributes(pd.read_csv(FOLDER / "held_out.csv")),
    }
    (FOLDER / "interface.json").write_text(json.dumps(interface, indent=1) + "\n")


if __name__ == "__main__":
    main()
