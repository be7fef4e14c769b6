"""What the report's figures share. They are one column wide, so that a phone can show them."""

import io
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tabmkit.pages.canvas import BLUE, GREY, INK, ORANGE, Axes, import_extra, new_figure
from tabmkit.study.report.exports import visible

# For the leading models. The others are grey.
COLOURS = (BLUE, ORANGE, "#1b8a5a", "#b03a8c", "#6b4fc2", "#8a6d1d")
FONT_SIZE = 9
ROW_INCHES = 0.22
LONGEST_NAME = 24

_SETTINGS = {
    "text.parse_math": False,
    # As text, names can be searched and edited, and the browser finds a font for any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "tabmkit",
    "font.size": FONT_SIZE,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.color": INK,
}


@dataclass
class Picture:
    name: str
    title: str
    draw: Callable[[], Axes]
    # Too detailed to shrink with the screen.
    is_wide: bool = False

    @cached_property
    def svg(self) -> str:
        style, buffer = import_extra("matplotlib.style"), io.StringIO()
        with style.context(["default", _SETTINGS]), warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", "Glyph .* missing|Matplotlib currently does not support"
            )
            figure: Any = self.draw().figure
            figure.savefig(buffer, format="svg", metadata={"Date": None})
        return buffer.getvalue()


def new_panel(x: str, y: str = "", height: float = 3.4) -> Axes:
    _, (panel,) = new_figure((x, y), height=height)
    return panel


def model_rows(models: Sequence[str], x: str) -> Axes:
    """A panel with a row for each model, from the top."""
    panel = new_panel(x, height=0.9 + ROW_INCHES * max(len(models), 3))
    panel.set_yticks(range(len(models)), short_names(models))
    panel.set_ylim(len(models) - 0.4, -0.6)
    panel.tick_params(axis="y", length=0)
    panel.grid(axis="y", visible=False)
    panel.spines["left"].set_visible(False)
    return panel


def short_names(names: Sequence[str], longest: int = LONGEST_NAME) -> list[str]:
    """Cut in the middle. Names that then look alike are told apart by their place in the list."""
    head = longest // 2
    cut = [
        name if len(name) <= longest else f"{name[:head]}…{name[head + 1 - longest :]}"
        for name in map(visible, names)
    ]
    counts = Counter(cut)
    return [name if counts[name] == 1 else f"{name} #{at}" for at, name in enumerate(cut, 1)]


def colour(position: int) -> str:
    return COLOURS[position] if position < len(COLOURS) else GREY


def name_at_right(
    panel: Axes, names: Sequence[str], points: np.ndarray, colours: Sequence[str]
) -> None:
    """Names the (x, y) points from the margin, where no name hides another or the data."""
    bottom, top = panel.get_ylim()
    heights = (points[:, 1] - bottom) / (top - bottom)
    order = heights.argsort(kind="stable")
    gap = min(0.165 / (panel.figure.bbox.height / panel.figure.dpi - 0.7), 1 / len(names))
    steps = gap * np.arange(len(names))
    # The mean of pushing them apart upwards and downwards stays centred on the points.
    slack = heights[order] - steps
    centred = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    for at, height in zip(order, centred.clip(0, 1 - steps[-1]) + steps, strict=True):
        panel.annotate(
            names[at],
            tuple(points[at]),
            (1.04, height),
            textcoords="axes fraction",
            color=INK if colours[at] == GREY else colours[at],
            verticalalignment="center",
            annotation_clip=False,
            arrowprops={"arrowstyle": "-", "color": colours[at], "lw": 0.5, "alpha": 0.6}
            | {"relpos": (0, 0.5), "patchA": None},
        )


def plain_log_axis(panel: Axes, name: str) -> None:
    """Matplotlib's labels for a log axis are formulas, which these figures do not parse."""
    ticker = import_extra("matplotlib.ticker")
    panel.set(**{f"{name}scale": "log"})
    axis = getattr(panel, f"{name}axis")
    low, high = axis.get_view_interval()
    steps = (1,) if high > 200 * low else (1, 3) if high > 30 * low else (1, 2, 5)
    axis.set_major_locator(
        ticker.LogLocator(subs=steps) if high > 5 * low else ticker.MaxNLocator(4)
    )
    axis.set_major_formatter(lambda value, _: f"{value:,.0f}" if value >= 1000 else f"{value:.3g}")
    axis.set_minor_locator(ticker.NullLocator())
