"""A loss function as a metric: the loss of the members' average prediction."""

import numpy as np
import torch

from tabmkit.backends.torch.losses import loss_function, per_member
from tabmkit.objectives.metrics import SMALLEST_MEAN, SMALLEST_PROBABILITY
from tabmkit.objectives.objective import LOG, LOGIT, Objective, Scaling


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
    """`device` is that of training, where the function may keep tensors of its own."""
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
    arrays = outputs, target
    tensors = (torch.tensor(array[None], device=device) for array in arrays)
    losses = per_member(loss_function(objective, torch.device(device)), *tensors)
    return np.average(losses[0].cpu().double().numpy(), weights=sample_weight)
