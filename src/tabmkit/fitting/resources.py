"""What a fit runs on: a machine, its back end and a checkpoint folder."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Self

from tabmkit.backends.choice import Machine, agreed_device, automatic_device, checked_device
from tabmkit.backends.interface import Backend
from tabmkit.backends.process_group import SINGLE_PROCESS, ProcessGroup
from tabmkit.backends.workload import Workload
from tabmkit.fitting.checkpoints import CheckpointFolder
from tabmkit.fitting.dataset import Dataset
from tabmkit.fitting.options import FitOptions
from tabmkit.fitting.presets import Config

# A fit holds a few encodings of its rows, each with more inputs than the table has columns.
BYTES_PER_CELL = 16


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
    device, precision, is_local = options.device, options.precision, options.ray_address is None
    n_jobs = options.n_jobs if is_local else max(options.n_jobs or 1, 1)
    if device == "auto":
        # A function as the loss may keep tensors on the GPU, whatever the table's size.
        takes_any = group.size > 1 or callable(config.loss)
        for_gpu = options.config(replace(dataset.shape, is_for_gpu=True))
        on_gpu = None if takes_any else _workload(dataset, for_gpu)
        cpu = Machine("cpu", precision, n_jobs)
        device = automatic_device(cpu, _workload(dataset, config), on_gpu, options.time_limit)
    if is_local:
        device = agreed_device(checked_device(device, precision), options.device != "auto", group)
        return Resources(device, precision, n_jobs, group)
    has_gpu = device.startswith("cuda") or checked_device(device) != "cpu"
    return Resources("cuda" if has_gpu else "cpu", precision, n_jobs)


def _workload(dataset: Dataset, config: Config) -> Workload:
    schema = dataset.schema
    sizes = tuple(sorted(min(max(n, 1), config.max_levels) for n in schema.n_levels))
    n_bytes = len(dataset.sample) * (schema.n_numbers + len(sizes) + config.k) * BYTES_PER_CELL
    shape = dataset.n_rows, dataset.shape.n_numeric, sizes, max(dataset.n_classes, 1)
    # Where the bag's size follows from its first network, the others take little time.
    n_networks = 1 if config.most_epochs_in_all else config.n_bags
    return Workload(config, config, n_networks, *shape, n_bytes)
