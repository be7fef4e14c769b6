"""Sets up the training of networks on PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager

from tabmkit.backends.interface import Backend, EncodedRows, Step
from tabmkit.backends.process_group import ProcessGroup
from tabmkit.backends.settings import TrainingSettings
from tabmkit.backends.torch.devices import choose_device, choose_dtype, running_on, seeded
from tabmkit.backends.torch.modules import to_module
from tabmkit.backends.torch.rows import Rows
from tabmkit.backends.torch.step import TorchStep
from tabmkit.network.spec import Network
from tabmkit.objectives.objective import Objective


class TorchBackend(Backend):
    def __init__(
        self, device: str, precision: str, n_jobs: int | None, group: ProcessGroup
    ) -> None:
        self.device, self.n_jobs, self.group = choose_device(device), n_jobs, group
        self.dtype = choose_dtype(precision, self.device)
        precision = str(self.dtype).removeprefix("torch.")
        self.report = {"device": str(self.device), "precision": precision, "isa": None}

    def load(self, rows: EncodedRows) -> Rows:
        with running_on(self.device, None):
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
        # Dropout draws from the global generator.
        with running_on(self.device, self.n_jobs), seeded(seed + 1, self.device):
            module = to_module(network, settings.dropout).to(self.device)
            given = table, objective, settings, self.dtype, seed, self.group
            yield TorchStep(module, *given, spec=network.spec)

    def interrupt(self) -> None:
        """Its one step runs on the caller's thread."""

    def close(self) -> None:
        pass
