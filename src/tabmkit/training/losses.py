"""Losses of one member on one row. Training minimises their mean over rows and members."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from tabmkit.objectives.head import Head
from tabmkit.objectives.objective import LARGEST_LOG, get_objective
from tabmkit.training.default_device import default_device

# (outputs (n, d_out), target) -> (n) losses. The target is class indices (n), or (n, targets).
LossFunction = Callable[[Tensor, Tensor], Tensor]
# (outputs (k, d_out, batch), target) -> losses (k, batch) and their gradient (k, d_out, batch).
# The target is (k or 1, 1 or targets, batch).
Derivative = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Loss:
    function: LossFunction
    closed_form: Derivative | None = None  # spares the tuned steps a call to autograd

    def per_member(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Losses (k, batch) of outputs (k, batch, d_out) for a target (k or 1, batch, ...)."""
        k, batch, _ = outputs.shape
        target = target.expand(k, *target.shape[1:])
        losses = self.function(outputs.flatten(0, 1), target.flatten(0, 1))
        if losses.ndim == 0 or len(losses) != k * batch:
            raise ValueError(
                "A callable loss must return one value per row, so that rows can be weighted. "
                "With torch's losses, pass reduction='none'."
            )
        return losses.reshape(k, batch, -1).mean(-1)

    def derivative(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """As `Derivative`, but for a target shaped as in `per_member`."""
        if self.closed_form is not None:
            return self.closed_form(outputs, target[:, None] if target.ndim == 2 else target.mT)
        with torch.enable_grad():
            outputs = outputs.detach().requires_grad_()
            losses = self.per_member(outputs.mT, target)
            return losses.detach(), torch.autograd.grad(losses.sum(), outputs)[0]


def _cross_entropy(outputs: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy(outputs, target, reduction="none")


def _cross_entropy_derivative(outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    target = target.expand(len(outputs), -1, -1)
    log_probabilities = outputs.log_softmax(1)
    losses = log_probabilities.gather(1, target)[:, 0].neg_()
    # Vanishing probabilities would turn into denormal numbers, which processors handle slowly.
    gradient = log_probabilities.clamp_(min=-40).exp_()
    return losses, gradient.scatter_add_(1, target, gradient.new_full(target.shape, -1))


def _binary_cross_entropy(outputs: Tensor, target: Tensor) -> Tensor:
    return functional.softplus(outputs) - target * outputs


def _squared_error(outputs: Tensor, target: Tensor) -> Tensor:
    return (outputs - target).square()


def _squared_error_derivative(outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    error = outputs - target
    return error.square().mean(1), error.mul_(2 / outputs.shape[1])


def _brier(outputs: Tensor, target: Tensor) -> Tensor:
    one_hot = target[:, None] == torch.arange(outputs.shape[1], device=outputs.device)
    return (outputs.softmax(1) - one_hot.to(outputs.dtype)).square().sum(1)


def _quantile_loss(quantiles: tuple[float, ...]) -> Loss:
    def pinball(outputs: Tensor, target: Tensor) -> Tensor:
        errors = (target - outputs).unbind(1)
        pairs = zip(quantiles, errors, strict=True)
        return torch.stack([torch.maximum(q * error, (q - 1) * error) for q, error in pairs], 1)

    return Loss(pinball)


def _deviance(power: float) -> Loss:
    a, b = 1 - power, 2 - power

    def deviance(outputs: Tensor, target: Tensor) -> Tensor:
        # Beyond the clamp the gradient is that at it, which leads back.
        x = outputs.detach().clamp(-LARGEST_LOG, LARGEST_LOG) + (outputs - outputs.detach())
        if b == 0:
            return 2 * (target * (-x).exp() - 1 + x - target.log())
        if a == 0:
            return 2 * (x.exp() - target + torch.xlogy(target, target) - target * x)
        return 2 * ((b * x).exp() / b - target * (a * x).exp() / a + target**b / (a * b))

    return Loss(deviance)


# By the names of `objectives.OBJECTIVES`.
LOSSES = {
    "log_loss": Loss(_cross_entropy, _cross_entropy_derivative),
    "brier": Loss(_brier),
    "mse": Loss(_squared_error, _squared_error_derivative),
    "mae": Loss(lambda outputs, target: (outputs - target).abs()),
    "huber": Loss(lambda outputs, target: functional.huber_loss(outputs, target, reduction="none")),
}


def get_loss(loss: str | LossFunction, task: str) -> Loss:
    if callable(loss):
        return Loss(partial(_beside_outputs, loss))
    objective = get_objective(loss, task)
    if task == "multilabel":
        return Loss(_binary_cross_entropy)
    if objective.power:
        return _deviance(objective.power)
    return _quantile_loss(objective.quantiles) if objective.quantiles else LOSSES[objective.name]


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


def behind_head(loss: Loss, head: Head, task: str, units: Tensor | None = None) -> Loss:
    """For targets that are followed by their terms. `units` multiply the combined outputs."""

    def function(outputs: Tensor, labels: Tensor) -> Tensor:
        target, terms = labels[:, : -head.n_terms], labels[:, -head.n_terms :]
        outputs = combine(head, outputs, terms)
        target = target[:, 0].long() if task == "classification" else target
        return loss.function(outputs if units is None else outputs * units, target)

    return Loss(function)
