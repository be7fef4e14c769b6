"""Turns functions into commands. A parameter that is a dataclass stands for a group of options."""

from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any

from typer import Typer

from tabmkit.cli.errors import explained

LAST_IN_HELP = ("encoding", "decimal", "day_first")


def add_command(app: Typer, function: Callable[..., None]) -> None:
    @wraps(function)
    def command(**given: Any) -> None:
        with explained():
            _call(function, given)

    options = sorted(_options(function), key=lambda option: option.name in LAST_IN_HELP)
    vars(command)["__signature__"] = Signature(options)
    app.command()(command)


def _options(function: Any) -> Iterator[Parameter]:
    for each in signature(function).parameters.values():
        if is_dataclass(each.annotation):
            yield from _options(each.annotation)
        else:
            yield each.replace(kind=Parameter.KEYWORD_ONLY)


def _call(function: Any, given: dict[str, Any]) -> Any:
    arguments = {
        name: _call(each.annotation, given) if is_dataclass(each.annotation) else given[name]
        for name, each in signature(function).parameters.items()
    }
    return function(**arguments)
