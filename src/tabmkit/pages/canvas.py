"""Figures in one style, made without pyplot and without touching Matplotlib's settings."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, ORANGE, GREY, INK = "#2563b0", "#d9730d", "#8a93a0", "#39424e"


def import_extra(module: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "Plots and pages need Matplotlib and Jinja2. Install them with: "
            "pip install matplotlib jinja2",
            name=error.name,
        ) from error


def new_figure(n_panels: int, height: float = 3.2) -> tuple["Figure", list["Axes"]]:
    figure = import_extra("matplotlib.figure").Figure(
        figsize=(max(5.5, 4.6 * n_panels), height), layout="constrained", facecolor="white"
    )
    panels = list(figure.subplots(1, n_panels, squeeze=False)[0])
    for panel in panels:
        panel.set(facecolor="white", axisbelow=True)
        panel.spines[["top", "right"]].set_visible(False)
        panel.spines[["left", "bottom"]].set_color(GREY)
        panel.tick_params(which="both", color=GREY, labelcolor=INK, labelsize=9)
        panel.grid(color="#e8ebef")
    return figure, panels


def label(panel: "Axes", x: str, y: str) -> None:
    """Names the axes with plain text, in which dollar signs start no formula."""
    panel.set_xlabel(x, color=INK, parse_math=False, usetex=False)
    panel.set_ylabel(y, color=INK, parse_math=False, usetex=False)


def count_along_x(panel: "Axes") -> None:
    panel.locator_params(axis="x", integer=True, min_n_ticks=1)
