"""What users can see of a model file and of the interface, as JSON, through public names only.

`write_samples.py` stores what a release shows, and the tests compare it with what today's shows.
"""

import inspect
import io
import json
from contextlib import redirect_stdout
from importlib import import_module

import numpy as np
import onnxruntime
import pandas as pd
import typer

import tabmkit
from tabmkit import cli
from tabmkit.baselines import list_baselines, make_baseline

MODULES = [
    "tabmkit",
    *(f"tabmkit.{name}" for name in ("nn", "baselines", "study", "diagnostics", "mlflow")),
]
COVERAGE = 0.8


def predictions(model, rows, task):
    """`model` is an estimator or a `Predictor`."""
    answers = {
        name: getattr(model, name)(rows)
        for name in ("predict", "predict_members", "predict_spread")
    }
    if task == "regression":
        answers["predict_interval"] = model.predict_interval(rows, COVERAGE)
    elif task == "survival":
        answers["predict_survival"] = model.predict_survival(rows, times=[1, 3])
    else:
        answers["predict_proba"] = model.predict_proba(rows)
    if task == "classification":
        answers["predict_set"] = model.predict_set(rows, COVERAGE)
    return {name: values.tolist() for name, values in answers.items()}


def attributes(estimator):
    names = ["config_", "fit_report_", "columns_", "n_members_", "n_features_in_"]
    found = {name: getattr(estimator, name) for name in names}
    for name in ("member_weights_", "classes_", "feature_names_in_"):
        if hasattr(estimator, name):
            found[name] = getattr(estimator, name).tolist()
    return found | {
        "class": type(estimator).__name__,
        "params": {name: repr(value) for name, value in estimator.get_params().items()},
        "last_epoch": estimator.history_[-1],
        "is_calibrated": estimator.predictor_.is_calibrated,
    }


def command_line(path, rows_path, task):
    flag = {"classification": "--sets", "regression": "--interval"}.get(task)
    text = _run("predict", path, rows_path, "--spread", *([flag, COVERAGE] if flag else []))
    return {
        "predict": pd.read_csv(io.StringIO(text)).to_dict("list"),
        "header": text.splitlines()[0],
        "evaluate": json.loads(_run("evaluate", path, rows_path, "--json")),
        "inspect": dict.fromkeys(json.loads(_run("inspect", path, "--json")), "present"),
    }


def onnx_model(predictor, rows, scratch):
    predictor.to_onnx(scratch / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(scratch / "model.onnx", options)
    types = {declared.name: declared.type for declared in session.get_inputs()}
    feed = {name: _onnx_input(rows[name], kind) for name, kind in types.items()}
    outputs = zip(session.get_outputs(), session.run(None, feed), strict=True)
    return {
        "inputs": [list(pair) for pair in types.items()],
        "outputs": {declared.name: values.tolist() for declared, values in outputs},
        "metadata": session.get_modelmeta().custom_metadata_map,
    }


def _onnx_input(column, kind):
    if kind == "tensor(string)":
        return column.astype("string").fillna("").to_numpy(object)
    if kind == "tensor(float)":  # a vector
        return np.array([*map(json.loads, column)], np.float32)
    if kind == "tensor(double)":
        return column.to_numpy("float64", na_value=np.nan)
    return pd.to_datetime(column).to_numpy("datetime64[us]").view("int64")


def _run(*arguments):
    with redirect_stdout(io.StringIO()) as printed:
        try:
            cli.main([str(argument) for argument in arguments])
        except SystemExit as ending:
            assert not ending.code, f"tabmkit {arguments[0]} ended with status {ending.code}"
    return printed.getvalue()


def public_objects():
    """Each exported name, the classes of what they return, and the members of all the classes."""
    found = {
        f"{module}.{name}": getattr(import_module(module), name)
        for module in MODULES
        for name in import_module(module).__all__
    }
    for name in import_module("tabmkit.diagnostics").__all__:
        name = f"tabmkit.diagnostics.{name}"
        found[f"{name}()"] = inspect.get_annotations(found[name])["return"]
    for task in ("classification", "regression"):
        found[f"tabmkit.baselines.make_baseline({task})"] = type(make_baseline("linear", task))
    for name, cls in list(found.items()):
        if inspect.isclass(cls):
            found |= {f"{name}.{member}": getattr(cls, member) for member in _members(cls)}
    return found


def _members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("tabmkit.")]
    # scikit-learn generates `set_fit_request` and the like for each subclass.
    names = {name for base in ours for name in vars(base) if not name.endswith("_request")}
    names -= set(getattr(cls, "__dataclass_fields__", ()))
    return [
        name
        for name in sorted(names)
        if name[0] != "_" and not (getattr(cls, name).__doc__ or "").startswith("Internal")
    ]


def is_built_by_users(name):
    """Other classes are only ever returned, so their constructors are internal."""
    return not name.endswith((")", ".Predictor", ".Report"))


def python_interface():
    found = {}
    for name, public in public_objects().items():
        found[name] = {}
        if callable(public) and is_built_by_users(name):
            found[name] = _parameters(public)
        elif hasattr(public, "__dataclass_fields__") and public is not tabmkit.Predictor:
            found[name] = dict.fromkeys(public.__dataclass_fields__, "field")
    return found


def _parameters(function):
    described = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        kind = parameter.kind.description
        if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
            kind += f" {position}"
        is_required = parameter.default is parameter.empty and "variadic" not in kind
        default = "required" if is_required else f"default {parameter.default!r}"
        described[parameter.name] = kind if "variadic" in kind else f"{kind}, {default}"
    return described


def baseline_settings():
    return {
        f"{name}, {task}": " ".join(sorted(make_baseline(name, task).get_params()))
        for name in list_baselines()
        for task in ("classification", "regression")
    }


def commands():
    """Each command's arguments, by position, and each spelling of its options."""
    found = {}

    def visit(name, command):
        found[name] = described = {}
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for parameter in command.params:
            facts = "required" if parameter.required else f"default {parameter.default!r}"
            if parameter in arguments:
                several = "several, " if parameter.nargs != 1 else ""
                described[f"argument {arguments.index(parameter)}"] = several + facts
            else:
                kind = "flag" if parameter.is_flag else "values" if parameter.multiple else "value"
                spellings = [*parameter.opts, *parameter.secondary_opts]
                described |= dict.fromkeys(spellings, f"{kind}, {facts}")
        for word, subcommand in getattr(command, "commands", {}).items():
            visit(f"{name} {word}", subcommand)

    visit("tabmkit", typer.main.get_command(cli.app))
    return found


def fitted_attributes(rows):
    """`rows` has the samples' columns."""
    settings = {"k": 2, "d_block": 8, "max_epochs": 1, "n_bags": 2, "random_state": 0}
    fits = {
        "TabMRegressor": (tabmkit.TabMRegressor(**settings), "price"),
        "TabMClassifier": (tabmkit.TabMClassifier(**settings), "grade"),
        "baseline regressor": (make_baseline("linear", "regression"), "price"),
        "baseline classifier": (make_baseline("linear", "classification"), "grade"),
    }
    found = {}
    for kind, (model, target) in fits.items():
        model.fit(rows[["size", "plan"]], rows[target])
        names = [name for name in dir(model) if name.endswith("_") and name[0] != "_"]
        found[kind] = {name: "present" for name in names if hasattr(model, name)}
    return found
