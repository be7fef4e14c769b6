"""A model as a study ran it, in words and numbers for a methods section."""

from collections.abc import Collection
from typing import Any

from tabmkit.baselines.model import Settings
from tabmkit.baselines.registry import find
from tabmkit.tuning import spaces


def describe(
    name: str, task: str, given: Settings, tuned_under: str | None, fixed: Collection[str]
) -> dict[str, Any]:
    """The fixed settings, the search space and the stopping rule.

    `given` overrides the defaults. With a protocol in `tuned_under`, its space is searched, apart
    from the `fixed` settings.
    """
    entry = find(name, task)
    space = entry.space(tuned_under, task) if tuned_under else {}
    searched = {key: _distribution(space[key]) for key in space if key not in fixed}
    settings = {**entry.defaults, **given}
    stopping = entry.stopping(settings)
    if seconds := settings.get("time_limit"):
        stopping += f" It was also asked to finish within {seconds:g} seconds."
    return {
        "settings": {
            key: value if isinstance(value, str | int | float) else repr(value)
            for key, value in entry.suited(settings, task).items()
            if value is not None and key not in searched and (key != "metric" or key in fixed)
        },
        "space": searched,
        "stopping": stopping,
    }


def _distribution(values: Any) -> str:
    match values:
        case spaces.Integer(low, high, step, log):
            steps = f" in steps of {step}" if step > 1 else ""
            return f"{'log-' * log}uniform on the integers {low} to {high}{steps}"
        case spaces.Real(low, high, log):
            return f"{'log-' * log}uniform on [{low:.4g}, {high:.4g}]"
        case spaces.ZeroOr(otherwise):
            return f"0 or {_distribution(otherwise)}"
        case spaces.Choice(choices, shares):
            weights = f" with probabilities {', '.join(map(str, shares))}" if shares else ""
            return f"one of {', '.join(map(str, choices))}{weights}"
        case spaces.NormalInteger(mean, deviation, _):
            return f"normal with mean {mean:g} and deviation {deviation:g}, rounded"
        case spaces.LogNormal(median, factor):
            return f"log-normal with median {median:g} and a factor of {factor:g} per deviation"
    return repr(values)
