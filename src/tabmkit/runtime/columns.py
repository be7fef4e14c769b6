"""What both kinds of reasons start from: embedded rows and centres, split by column."""

from collections.abc import Callable

import numpy as np

from tabmkit.runtime.background import MISSING, Embedded, average
from tabmkit.runtime.model import Model
from tabmkit.runtime.pipeline import Pipeline, Points
from tabmkit.threads import run_all

# Rows are taken a tile at a time, whose activations are about this many values.
TILE_VALUES = 2**18


class ByColumn(Embedded):
    """With the centres' own activations, which every row shares."""

    def __init__(self, model: Model, part: Pipeline) -> None:
        super().__init__(model, part)
        assert part.centres is not None
        self.centres = part.centres
        self.centre_layers = self.layers(self.first(self.centres))
        self.centre_steps = self.steps(self.centres)
        if self.mixer:
            self.centre_numbers = self.mixer.numbers_at(self.centres)[:, None]

    def moved(self, points: Points) -> np.ndarray:
        """The inputs, measured from the first centre: a column that never differs gives zeros."""
        return points.inputs - self.centres.inputs[0]

    def steps(self, points: Points) -> np.ndarray:
        """What each column adds to the first block, (k, rows, columns, width)."""
        spec, moved = self.forward.spec, self.moved(points)
        steps = np.empty((spec.k, len(moved), len(self.inputs), spec.d_block), np.float32)
        for at, own in enumerate(self.inputs):
            steps[:, :, at] = self.step(at, moved[:, own])
        return steps


class Explainer:
    def __init__(self, model: Model) -> None:
        if model.background is None:
            raise ValueError(MISSING)
        self.model, self.weights = model, model.background.weights
        self.is_used = np.array([column.kind != "ignored" for column in model.schema.columns])
        self.views = [ByColumn(model, part) for part in model.parts]
        own = average(self.views, [view.centres for view in self.views])
        # Quantiles are sorted last of all, and `unsorted_base` is the base before that.
        self.unsorted_base = self.weights @ own
        self.base = self.weights @ np.sort(own) if model.quantiles else self.unsorted_base

    def in_tiles(
        self, fill: Callable[[slice], None], n_rows: int, passes: int, progress: bool | None = False
    ) -> None:
        """A row holds `passes` activations at once. None shows progress on a terminal only."""
        width = max(part.network.k * part.network.spec.d_block for part in self.model.parts)
        size = max(1, TILE_VALUES // (width * passes))
        tiles = [slice(start, start + size) for start in range(0, n_rows, size)]
        if progress is False or (progress is None and len(tiles) < 2):
            run_all(fill, tiles)
            return
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        if not (progress or console.is_terminal or console.is_jupyter):
            run_all(fill, tiles)  # A disabled bar of Rich 13 still prints an empty line.
            return
        with Progress(console=console, redirect_stdout=False) as bar:
            task = bar.add_task("Explaining", total=len(tiles))

            def step(rows: slice) -> None:
                fill(rows)
                bar.advance(task)

            run_all(step, tiles)
