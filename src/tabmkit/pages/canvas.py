"""Figures in one style, made without pyplot and without touching Matplotlib's settings."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

from tabmkit.extras import importing_extra

if TYPE_CHECKING:
    import matplotlib.axes
    import matplotlib.figure

# For annotations in modules that must load without Matplotlib.
Axes: TypeAlias = "matplotlib.axes.Axes"
Figure: TypeAlias = "matplotlib.figure.Figure"

BLUE, ORANGE, GREY, INK = "#2563b0", "#d9730d", "#8a93a0", "#39424e"


def import_extra(module: str) -> ModuleType:
    with importing_extra("Plots and pages need Matplotlib and Jinja2", "matplotlib jinja2"):
        return import_module(module)


def new_figure(*labels: tuple[str, str], height: float = 3.2) -> tuple[Figure, list[Axes]]:
    """With a panel for each pair of x and y labels, in which dollar signs start no formula."""
    figure = import_extra("matplotlib.figure").Figure(
        figsize=(max(5.5, 4.6 * len(labels)), height), layout="constrained", facecolor="white"
    )
    panels = list(figure.subplots(1, len(labels), squeeze=False)[0])
    for panel, (x, y) in zip(panels, labels, strict=True):
        panel.set_xlabel(x, color=INK, parse_math=False, usetex=False)
        panel.set_ylabel(y, color=INK, parse_math=False, usetex=False)
        panel.set(facecolor="white", axisbelow=True)
        panel.spines[["top", "right"]].set_visible(False)
        panel.spines[["left", "bottom"]].set_color(GREY)
        panel.tick_params(which="both", color=GREY, labelcolor=INK, labelsize=9)
        panel.grid(color="#e8ebef")
    return figure, panels


def count_along_x(panel: Axes) -> None:
    panel.locator_params(axis="x", integer=True, min_n_ticks=1)
