"""`--set NAME=VALUE`: any argument of the estimators, from the command line."""

import ast
import difflib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

# Arguments that have an option, and so are not for --set.
_FLAGS = {
    "preset": "--preset",
    "random_state": "--seed",
    "time_limit": "--time-limit",
    "checkpoint_dir": "--checkpoint-dir",
    "ray_address": "--ray",
}
_BOOLEANS = {"true": True, "false": False}


def parse_settings(assignments: Sequence[str], constraints: Mapping[str, Any]) -> dict[str, Any]:
    """`constraints` holds each argument's allowed values, in scikit-learn's notation."""
    settings: dict[str, Any] = {}
    for assignment in assignments:
        spelling, _, text = (part.strip() for part in assignment.partition("="))
        name = spelling.lower().replace("-", "_")
        if not name or not text:
            raise ValueError(f"--set takes NAME=VALUE, such as --set k=8, not {assignment!r}.")
        if name in _FLAGS:
            raise ValueError(f"{name} has an option of its own. Use {_FLAGS[name]} instead.")
        if name not in constraints:
            raise ValueError(_unknown_setting(spelling, name, constraints))
        if name in ("categorical_features", "text_features") and not text.startswith("["):
            settings[name] = [column.strip() for column in text.split(",")]
        elif name in ("exposure", "offset"):
            settings[name] = text
        elif name == "monotonic_cst" and not text.startswith(("{", "[")):
            pairs = (entry.rpartition(":") for entry in text.split(","))
            settings[name] = {column.strip(): _value(sign.strip()) for column, _, sign in pairs}
            if "" in settings[name] or len(settings[name]) <= text.count(","):
                raise ValueError(
                    f"monotonic_cst takes each column once, with its direction, as in "
                    f"monotonic_cst=age:1,debt:-1, not {text!r}."
                )
        elif text.lower() in _BOOLEANS:
            # Elsewhere it stays a word and is refused, because True would pass for the number 1.
            is_switch = "boolean" in constraints[name] or "verbose" in constraints[name]
            settings[name] = _BOOLEANS[text.lower()] if is_switch else text
        else:
            settings[name] = _value(text)
    return settings


def _value(text: str) -> Any:
    """A Python literal if it is one, and otherwise a word such as periodic or none."""
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError):
        return text


def _unknown_setting(spelling: str, name: str, known: Collection[str]) -> str:
    from tabmkit.estimators.catboost_names import FLAGS, OURS

    if name in OURS:
        return f"{spelling} is CatBoost's. Use {FLAGS.get(name, OURS[name])}."
    names = sorted(set(known) - set(_FLAGS))
    if nearest := difflib.get_close_matches(name, names, n=1):
        return f"There is no setting {spelling!r}. Did you mean {nearest[0]!r}?"
    return f"There is no setting {spelling!r}. Use one of: {', '.join(names)}."
