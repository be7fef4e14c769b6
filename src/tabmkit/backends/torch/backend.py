"""Sets up the training of networks on PyTorch."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import torch

from tabmkit.backends.interface import Backend, EncodedRows, ProcessGroup, Step
from tabmkit.backends.settings import TrainingSettings
from tabmkit.backends.torch.devices import choose_device, choose_dtype, running_on, seeded, turn
from tabmkit.backends.torch.folded import FoldedStep
from tabmkit.backends.torch.graph import GraphStep, Signals, own_stream
from tabmkit.backends.torch.modules import to_module
from tabmkit.backends.torch.rows import Rows
from tabmkit.network.spec import Network
from tabmkit.objectives.objective import Objective
from tabmkit.threads import count_threads

MOST_SIDE_BY_SIDE = 8
GPU_BYTES_PER_NETWORK = 4 * 10**9


class TorchBackend(Backend):
    """With `may_capture`, one process on a GPU replays its steps as graphs, side by side."""

    def __init__(
        self,
        device: str,
        precision: str,
        n_jobs: int | None,
        group: ProcessGroup,
        may_capture: bool,
    ) -> None:
        self.device, self.n_jobs, self.group = choose_device(device), n_jobs, group
        self.dtype, self.signals = choose_dtype(precision, self.device), Signals()
        precision = str(self.dtype).removeprefix("torch.")
        self.report = {"device": str(self.device), "precision": precision, "isa": None}
        self.captures = may_capture and self.device.type == "cuda" and group.size == 1
        if self.captures:
            n_held = torch.cuda.mem_get_info(self.device)[0] // GPU_BYTES_PER_NETWORK
            self.n_side_by_side = max(min(n_held, count_threads(n_jobs), MOST_SIDE_BY_SIDE), 1)

    def load(self, rows: EncodedRows) -> Rows:
        with turn, running_on(self.device, None):
            return Rows.from_arrays(self.device, *rows)

    @contextmanager
    def open_step(
        self,
        network: Network,
        table: Rows,
        objective: Objective,
        settings: TrainingSettings,
        seed: int,
    ) -> Iterator[Step]:
        given, spec = (table, objective, settings, self.dtype, seed, self.group), network.spec
        if not self.captures:
            # Dropout draws from the global generator.
            with running_on(self.device, self.n_jobs), seeded(seed + 1, self.device):
                module = to_module(network, settings.dropout).to(self.device)
                yield FoldedStep(module, *given, spec=spec)
            return
        with running_on(self.device, None), own_stream(self.device):
            with turn:
                module = to_module(network, settings.dropout).to(self.device)
                step = GraphStep(module, *given, spec=spec, signals=self.signals)
            with closing(step):
                yield step

    def interrupt(self) -> None:
        self.signals.interrupted.set()

    def close(self) -> None:
        pass
