"""What a fit runs on: a machine, its back end and a checkpoint folder."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Self

from tabmkit.backends.choice import Machine, automatic_device, checked_device
from tabmkit.backends.interface import Backend
from tabmkit.backends.process_group import SINGLE_PROCESS, ProcessGroup
from tabmkit.fitting.checkpoints import CheckpointFolder
from tabmkit.fitting.config import Config
from tabmkit.fitting.dataset import Dataset
from tabmkit.fitting.options import FitOptions

EPOCHS_WITH_EARLY_STOPPING = 30


@dataclass(frozen=True)
class Resources(Machine):
    checkpoints: CheckpointFolder | None = None
    backend: Backend | None = None  # which all networks of a fit in one process share

    @contextmanager
    def opened(self, config: Config) -> Iterator[Self]:
        """These resources with a back end."""
        if self.backend is not None:
            yield self
            return
        with closing(self.open_backend(config.embedding, config.loss)) as backend:
            yield replace(self, backend=backend)


def choose_resources(
    options: FitOptions, dataset: Dataset, config: Config, group: ProcessGroup = SINGLE_PROCESS
) -> Resources:
    """On Ray these are each worker's, which may have a GPU where this machine has none."""
    device, precision = options.device, options.precision
    if device == "auto":
        # A function as the loss may keep tensors on the GPU, whatever the table's size.
        prefers_gpu = group.size > 1 or callable(config.loss)
        device = automatic_device(_multiply_adds(dataset, config), precision, prefers_gpu)
    if options.ray_address is None:
        return Resources(checked_device(device, precision), precision, options.n_jobs, group)
    on_gpu = device.startswith("cuda") or checked_device(device) != "cpu"
    return Resources("cuda" if on_gpu else "cpu", precision, max(options.n_jobs or 1, 1))


def _multiply_adds(dataset: Dataset, config: Config) -> float:
    d_in = dataset.schema.n_numbers * config.d_embedding + len(dataset.schema.n_levels)
    per_row = config.k * config.d_block * (d_in + (config.n_blocks - 1) * config.d_block)
    n_epochs = (
        min(config.max_epochs, EPOCHS_WITH_EARLY_STOPPING) if config.patience else config.max_epochs
    )
    return 3 * per_row * dataset.n_rows * n_epochs * config.n_bags  # forward, and twice that back
