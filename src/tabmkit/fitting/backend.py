"""Which of the native core and PyTorch trains a network, and setting up the former."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np

from tabmkit.backends.native import core as native
from tabmkit.features.encoder import Inputs
from tabmkit.fitting.config import Config
from tabmkit.fitting.encoding import Preprocessing
from tabmkit.fitting.resources import Resources
from tabmkit.fitting.weights import initial_weights
from tabmkit.optional_torch import has_torch, require_torch
from tabmkit.runtime.native_forward import NATIVE_EMBEDDINGS
from tabmkit.training.disk_rows import EncodedRows
from tabmkit.training.settings import STEP_VARIABLE, requested_step
from tabmkit.training.steps.base import Step
from tabmkit.training.steps.native import NativeStep

# From this width on, PyTorch's AMX products are expected to beat the core's AVX-512 ones.
LEAST_WIDTH_FOR_AMX = 384
MOST_OUTPUTS_AT_ONCE = 2**20


class Backend(NamedTuple):
    step: Step
    # The members' mean probabilities or scaled targets on the validation rows, (rows, outputs).
    # It is given their terms, for a network with a `Head`.
    validation_outputs: Callable[[np.ndarray], np.ndarray]
    report: dict[str, str | None]  # "device", "precision" and "isa"


def trains_natively(config: Config, resources: Resources) -> bool:
    requested = requested_step()
    if requested not in ("auto", "native"):
        require_torch(f"{STEP_VARIABLE}={requested}")
        return False
    obstacle = _obstacle(config, resources)
    if requested == "native" and obstacle:
        raise ValueError(f"{STEP_VARIABLE} is 'native', but {obstacle}.")
    if obstacle:
        require_torch(f"Since {obstacle}, this fit")
        return False
    return requested == "native" or not _gains_from_amx(config, resources)


def _obstacle(config: Config, resources: Resources) -> str | None:
    if resources.device != "cpu" or resources.group.size > 1:
        return "the native step runs on the CPU, in one process"
    if callable(config.loss):
        return "the native core cannot call a function as the loss"
    if config.embedding not in NATIVE_EMBEDDINGS:
        return f"the native core lacks the embedding {config.embedding!r}"
    if native.core is None:
        if has_torch():
            _warn_once(native.why_missing)
        return f"tabmkit has no native core, because {native.why_missing}"
    if native.choose_isa(resources.precision) is None:
        return "this processor has no bfloat16 instructions"
    return None


def _gains_from_amx(config: Config, resources: Resources) -> bool:
    return (
        config.d_block >= LEAST_WIDTH_FOR_AMX
        and resources.precision != "float32"
        and native.core.has_amx()
        and not os.environ.get(native.ISA_VARIABLE)
        and has_torch()
    )


@cache
def _warn_once(cause: str) -> None:
    warnings.warn(
        f"tabmkit has no native core, because {cause}. It trains with PyTorch instead, which "
        "takes several times as long. Install a wheel, or install a compiler and then tabmkit "
        "again.",
        stacklevel=2,
    )


@contextmanager
def open_native(
    rows: EncodedRows,
    edges: list[np.ndarray],
    preprocessing: Preprocessing,
    validation: Inputs,
    config: Config,
    resources: Resources,
    seed: int,
) -> Iterator[Backend]:
    isa, objective = str(native.choose_isa(resources.precision)), preprocessing.objective
    cardinalities, d_out = preprocessing.encoder.cardinalities, preprocessing.n_outputs

    def validation_outputs(terms: np.ndarray) -> np.ndarray:
        means = np.empty((len(validation.numeric), len(preprocessing.scaling[0])), np.float32)
        size = max(1, MOST_OUTPUTS_AT_ONCE // (config.k * d_out))
        for start in range(0, len(means), size):
            chunk = slice(start, start + size)
            outputs = step.network.predict(
                validation.numeric[chunk], validation.categorical[chunk], pool
            )
            with np.errstate(all="ignore"):  # The loop reports a network that has diverged.
                if objective.head is not None:
                    outputs = objective.head.combine(outputs, terms[chunk])
                means[chunk] = np.einsum("rko->ro", objective.link.inverse(outputs)) / config.k
        return means

    with resources.with_pool() as shared:
        pool = shared.pool
        pool.occupy(1)
        try:
            step = NativeStep(
                initial_weights(config, rows.numeric.shape[1], edges, cardinalities, d_out, seed),
                cardinalities,
                edges,
                rows,
                objective,
                config,
                dropout=config.dropout,
                seed=seed,
                isa=isa,
                pool=pool,
            )
            precision = "bfloat16" if isa.endswith("bf16") else "float32"
            report = {"device": "cpu", "precision": precision, "isa": isa}
            yield Backend(step, validation_outputs, dict(report))
        finally:
            pool.occupy(-1)
