"""Setting up a network's training on PyTorch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch

from tabmkit.features.encoder import Inputs
from tabmkit.fitting.backend import Backend
from tabmkit.fitting.config import Config
from tabmkit.fitting.encoding import Preprocessing
from tabmkit.fitting.labels import Labeller
from tabmkit.fitting.pytorch.modules import build_module
from tabmkit.fitting.resources import Resources
from tabmkit.fitting.weights import initial_weights
from tabmkit.nn import TabM
from tabmkit.objectives.head import Head
from tabmkit.runtime.native_forward import NATIVE_EMBEDDINGS
from tabmkit.training.data import Rows
from tabmkit.training.devices import choose_device, choose_dtype, choose_step, running_on, seeded
from tabmkit.training.disk_rows import EncodedRows
from tabmkit.training.losses import Loss, behind_head, combine, get_loss
from tabmkit.training.steps.plain import PlainStep
from tabmkit.training.steps.tuned import TunedStep


@contextmanager
def open_torch(
    rows: EncodedRows,
    edges: list[np.ndarray],
    preprocessing: Preprocessing,
    validation: Inputs,
    config: Config,
    resources: Resources,
    seed: int,
    alter: Callable[[TabM], None] | None = None,
) -> Iterator[Backend]:
    device = choose_device(resources.device)
    dtype, objective = choose_dtype(resources.precision, device), preprocessing.objective

    def validation_outputs(terms: np.ndarray) -> np.ndarray:
        if not len(validation_rows):
            return np.empty(0)
        outputs = step.outputs(validation_rows)
        if objective.head is not None:
            outputs = _combined(objective.head, outputs, torch.from_numpy(terms).to(device))
        outputs = map(objective.link.torch_inverse, outputs)
        return torch.cat([members.mean(0) for members in outputs], 1).T.cpu().numpy()

    with running_on(device, resources.n_jobs):
        sizes, d_out = preprocessing.encoder.cardinalities, preprocessing.n_outputs
        shape = config, rows.numeric.shape[1], edges, sizes, d_out
        with seeded(seed, device):
            module = build_module(*shape)
        if config.embedding in NATIVE_EMBEDDINGS:
            # Every step starts from the same values, so a seed means the same on each.
            for name, array in initial_weights(*shape, seed).items():
                module.get_parameter(name).data = torch.from_numpy(array)
        step_type = choose_step(module, device)
        if alter is not None:
            alter(module)
            step_type = PlainStep  # the tuned steps know only the unaltered variants
        step = step_type(
            module.to(device),
            Rows.from_arrays(device, *rows),
            _loss(config, preprocessing.labeller, device),
            config,
            dtype,
            torch.Generator().manual_seed(seed),
            resources.group,
        )
        validation_rows = Rows.from_arrays(device, *validation)
        report = {"device": str(device), "precision": str(dtype).removeprefix("torch.")}
        # The tuned CPU step has its own generator. The others draw dropout from the global one.
        with nullcontext() if step_type is TunedStep else seeded(seed + 1, device):
            yield Backend(step, validation_outputs, {**report, "isa": None})


def _loss(config: Config, labeller: Labeller, device: torch.device) -> Loss:
    objective, units = labeller.objective, None
    loss = get_loss(config.loss, objective.task)
    if objective.is_unscaled:
        units = torch.tensor(labeller.output_units, dtype=torch.float32, device=device)
    return behind_head(loss, objective.head, objective.task, units) if objective.head else loss


def _combined(
    head: Head, batches: Iterator[torch.Tensor], terms: torch.Tensor
) -> Iterator[torch.Tensor]:
    for outputs in batches:
        own, terms = terms.tensor_split([outputs.shape[2]])
        yield combine(head, outputs.mT, own).mT
