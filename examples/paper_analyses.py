"""Repeats the TabM paper's analyses with a small network, and draws them.

    python examples/paper_analyses.py                  # scikit-learn's digits
    python examples/paper_analyses.py --data houses.csv --target price -o figures

It needs the `report` extra, and takes about two minutes on one core.
docs/diagnostics.md explains the results.
"""

import argparse
from pathlib import Path

from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

from tabmkit import TabMClassifier, TabMRegressor, diagnostics, read_table
from tabmkit.tables import infer_task


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", help="a table; by default scikit-learn's digits")
    parser.add_argument("--target", help="the column to predict; by default the last")
    parser.add_argument("--rows", type=int, default=4000, help="use at most this many")
    parser.add_argument("--width", type=int, default=64, help="the paper has 512")
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("-o", "--output", type=Path, default=Path("paper_analyses"))
    return parser.parse_args()


def read_rows(arguments):
    table = read_table(arguments.data) if arguments.data else load_digits(as_frame=True).frame
    table = table.sample(min(arguments.rows, len(table)), random_state=0)
    target = arguments.target or table.columns[-1]
    if target not in table:
        raise SystemExit(f"There is no column {target!r}. Use one of: {list(table.columns)}.")
    return table.drop(columns=target), table[target]


def small_model(y, arguments):
    """The paper's simplified setup, except for the width, the epochs and an untuned rate."""
    classifies = infer_task(y) == "classification"
    return (TabMClassifier if classifies else TabMRegressor)(
        preset="paper",
        variant="mini",
        embedding="none",
        d_block=arguments.width,
        dropout=0.0,
        weight_decay=0.0,
        learning_rate=0.005,
        max_epochs=arguments.epochs,
        patience=0,
        metric="log_loss" if classifies else "rmse",
        random_state=0,
    )


def print_pruning(model, X, y, X_test, y_test):
    X_fit, X_val, y_fit, y_val = train_test_split(X, y, test_size=0.2, random_state=0)
    whole = clone(model).fit(X_fit, y_fit, X_val=X_val, y_val=y_val)
    print(f"\nPruning: test {model.metric}")
    for name, fitted in {
        "all": whole,
        "greedy": whole.prune(X_val, y_val),
        "best one": whole.prune(X_val, y_val, max_members=1),
    }.items():
        if isinstance(fitted, TabMClassifier):
            score = log_loss(y_test, fitted.predict_proba(X_test), labels=fitted.classes_)
        else:
            score = root_mean_squared_error(y_test, fitted.predict(X_test))
        print(f"{name:>9}: {score:.4g} with {fitted.n_members_} of {whole.n_members_} members")


def print_comparison(found):
    print(f"\nBy {found.setting}: test {found.metric}, and the share of dead neurons")
    by_setting = found.table.groupby(found.setting, sort=False)[["score", "dead_share"]]
    print(by_setting.agg(["mean", "std"]).round(4))


def main():
    arguments = parse_arguments()
    X, y = read_rows(arguments)
    model = small_model(y, arguments)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.25, random_state=0)
    rows, repeats = (X, y, X_test, y_test), arguments.repeats
    arguments.output.mkdir(parents=True, exist_ok=True)

    curves = diagnostics.loss_curves(model, *rows, max_rows=1000)
    curves.plot().savefig(arguments.output / "loss_curves.png")
    print(f"The {curves.loss} at the last epoch, and the lowest on test rows")
    by_curve = curves.table.groupby("curve", sort=False)
    print(by_curve[["train", "test"]].last().assign(lowest=by_curve["test"].min()).round(4))

    by_k = diagnostics.score_against_k(model, *rows, ks=(1, 2, 4, 8, 32), n_repeats=repeats)
    by_k.plot().savefig(arguments.output / "score_against_k.png")
    print_comparison(by_k)

    adapters = diagnostics.first_adapter_effect(model, *rows, n_repeats=repeats)
    adapters.plot().savefig(arguments.output / "first_adapter.png")
    print_comparison(adapters)

    print_pruning(model, *rows)


if __name__ == "__main__":
    main()
