"""Losses of one member on one row. Training minimises their mean over rows and members."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tabmkit.backends.torch.devices import default_device
from tabmkit.objectives.head import Head
from tabmkit.objectives.metrics import SMALLEST_MEAN, SMALLEST_PROBABILITY
from tabmkit.objectives.objective import LARGEST_LOG, LOG, LOGIT, Objective, Scaling
from tabmkit.objectives.survival import hazard_logits

# (outputs (n, d_out), target) -> (n) losses. The target is class indices (n), or (n, targets).
LossFunction = Callable[[Tensor, Tensor], Tensor]


def loss_function(objective: Objective, device: torch.device) -> LossFunction:
    """With a head, it takes the network's outputs, and targets that are followed by their terms."""
    if objective.function is not None:
        loss = partial(_beside_outputs, objective.function)
    else:
        loss = partial(LOSSES[objective.name], objective)
    if (head := objective.head) is None:
        return loss
    units = torch.tensor(objective.units, dtype=torch.float32, device=device)

    def behind_head(outputs: Tensor, labels: Tensor) -> Tensor:
        target, terms = labels[:, : -head.n_terms], labels[:, -head.n_terms :]
        target = target[:, 0].long() if objective.has_classes else target
        return loss(combine(head, outputs, terms) * units, target)

    return behind_head


def per_member(loss: LossFunction, outputs: Tensor, target: Tensor) -> Tensor:
    """Losses (k, batch) of outputs (k, batch, d_out) for a target (k or 1, batch, ...)."""
    k, batch, _ = outputs.shape
    losses = loss(outputs.flatten(0, 1), target.expand(k, *target.shape[1:]).flatten(0, 1))
    if losses.ndim == 0 or len(losses) != k * batch:
        raise ValueError(
            "A callable loss must return one value per row, so that rows can be weighted. "
            "With torch's losses, pass reduction='none'."
        )
    losses = losses.reshape(k, batch, -1)
    return losses.mean(-1) if losses.shape[2] > 1 else losses.squeeze(2)


def _brier(_: Objective, outputs: Tensor, target: Tensor) -> Tensor:
    one_hot = target[:, None] == torch.arange(outputs.shape[1], device=outputs.device)
    return (outputs.softmax(1) - one_hot.to(outputs.dtype)).square().sum(1)


def _pinball(objective: Objective, outputs: Tensor, target: Tensor) -> Tensor:
    pairs = zip(objective.quantiles, (target - outputs).unbind(1), strict=True)
    return torch.stack([torch.maximum(q * error, (q - 1) * error) for q, error in pairs], 1)


def _deviance(objective: Objective, outputs: Tensor, target: Tensor) -> Tensor:
    a, b = 1 - objective.power, 2 - objective.power
    # Beyond the clamp the gradient is that at it, which leads back.
    x = outputs.detach().clamp(-LARGEST_LOG, LARGEST_LOG) + (outputs - outputs.detach())
    if b == 0:
        return 2 * (target * (-x).exp() - 1 + x - target.log())
    if a == 0:
        return 2 * (x.exp() - target + torch.xlogy(target, target) - target * x)
    return 2 * ((b * x).exp() / b - target * (a * x).exp() / a + target**b / (a * b))


def _binary_cross_entropy(_: Objective, outputs: Tensor, target: Tensor) -> Tensor:
    return (functional.softplus(outputs) - target.nan_to_num() * outputs) * ~target.isnan()


def _survival(_: Objective, outputs: Tensor, target: Tensor) -> Tensor:
    logits, position = hazard_logits(outputs), target[:, 1:]
    event = target[:, :1] * position.ceil().clamp(min=1)  # its interval, counted from 1
    starts = torch.arange(logits.shape[1], device=logits.device)
    at_risk = (torch.maximum(event, position) - starts).clamp(0, 1)
    return (at_risk * functional.softplus(logits) - (event == starts + 1) * logits).sum(1)


# By the objective's name.
LOSSES: dict[str, Callable[[Objective, Tensor, Tensor], Tensor]] = {
    "log_loss": lambda _, x, y: functional.cross_entropy(x, y, reduction="none"),
    "binary_cross_entropy": _binary_cross_entropy,
    "survival": _survival,
    "brier": _brier,
    "mse": lambda _, x, y: (x - y).square(),
    "mae": lambda _, x, y: (x - y).abs(),
    "huber": lambda _, x, y: functional.huber_loss(x, y, reduction="none"),
    "quantile": _pinball,
    **dict.fromkeys(("poisson", "gamma", "tweedie"), _deviance),
}


def _beside_outputs(loss: LossFunction, outputs: Tensor, target: Tensor) -> Tensor:
    """Tensors that the user's function makes belong on the training device."""
    with default_device(outputs.device):
        return loss(outputs, target)


def combine(head: Head, outputs: Tensor, terms: Tensor) -> Tensor:
    """As `Head.combine`: (..., rows, width) and (rows, terms) -> (..., rows, n_outputs)."""
    shifts, ramps = terms.split([head.n_moved, head.n_ramps], -1)
    base, slopes = outputs.split([head.n_outputs, head.width - head.n_outputs], -1)
    slopes = functional.softplus(slopes).unflatten(-1, (head.n_moved, head.n_ramps))
    moves = shifts + (slopes * ramps[:, None]).sum(-1)
    return base + functional.pad(moves, (head.n_outputs - head.n_moved, 0))


@torch.no_grad()
def mean_loss(
    y_true: np.ndarray,
    y_pred: np.ndarray,
    sample_weight: np.ndarray | None,
    *,
    objective: Objective,
    scaling: Scaling,
    device: str,
) -> float:
    """A loss function as a metric: the loss of the members' average prediction.

    `device` is that of training, where the function may keep tensors of its own.
    """
    target = (
        y_true.astype(np.float32)
        if objective.is_unscaled
        else objective.scale_target(y_true, *scaling)
    )
    if objective.has_classes:
        outputs = np.log(y_pred.clip(min=SMALLEST_PROBABILITY), dtype=np.float32)
        outputs -= outputs.mean(1, keepdims=True)
    elif objective.link == LOGIT:
        p = y_pred.astype(np.float64).clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
        outputs = np.log(p / (1 - p)).astype(np.float32)
    elif objective.is_unscaled:
        is_log = objective.link == LOG
        outputs = np.log(np.where(y_pred > 0, y_pred, SMALLEST_MEAN)) if is_log else y_pred
        outputs = outputs.astype(np.float32)
    else:
        outputs = objective.scale_target(y_pred, *scaling)
    device = device if torch.cuda.is_available() else "cpu"  # a cluster's driver may have no GPU
    tensors = (torch.tensor(array[None], device=device) for array in (outputs, target))
    losses = per_member(loss_function(objective, torch.device(device)), *tensors)
    return np.average(losses[0].cpu().double().numpy(), weights=sample_weight)
