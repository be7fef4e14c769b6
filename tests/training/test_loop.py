import math
from types import SimpleNamespace

import pytest
import torch

from tabmkit.backends.interface import Step
from tabmkit.backends.settings import TrainingSettings
from tabmkit.backends.torch.rows import Rows
from tabmkit.backends.torch.step import TorchStep
from tabmkit.objectives.objective import OBJECTIVES
from tabmkit.training.loop import Trainer
from tabmkit.training.schedules import Adaptive, Plateau


class Retriever(torch.nn.Module):
    """Not a TabM, and wants to know which training rows it is given."""

    takes_indices = True

    def __init__(self):
        super().__init__()
        self.linear, self.seen = torch.nn.Linear(1, 1), []

    def forward(self, numeric, categorical, indices=None):
        if indices is not None:
            assert torch.equal(numeric[:, 0], indices.float())
            self.seen += indices.tolist()
        return self.linear(numeric)[:, None]


def train(errors, **settings):
    """Trains against a scripted validation; also returns the weight that each epoch showed it."""
    module, shown, errors = Retriever(), [], iter(errors)
    x = torch.arange(10.0)[:, None]
    rows = Rows(x, torch.empty(10, 0), 3 * x)
    settings = TrainingSettings(batch_size=4, **settings)
    step = TorchStep(module, rows, OBJECTIVES["mse"], settings, x.dtype, 0)

    def validate():
        shown.append(module.linear.weight.item())
        return next(errors)

    return Trainer(step, validate).run(), module, shown


@pytest.mark.parametrize("average_steps", [0, 5])
def test_only_a_strictly_better_score_counts_and_its_weights_come_back(average_steps):
    outcome, module, shown = train([5, 3, 3, 4, 3, 1], patience=3, average_steps=average_steps)
    assert (outcome.best_epoch, len(outcome.epochs), outcome.stopped_by) == (2, 5, "patience")
    assert module.linear.weight.item() == shown[1] != shown[2]


def test_any_module_trains_and_sees_every_row_once_an_epoch():
    outcome, module, _ = train([1, 1], max_epochs=2, patience=0)
    assert outcome.n_steps == 6
    assert sorted(module.seen[:10]) == sorted(module.seen[10:]) == list(range(10))
    assert module.seen[:10] != module.seen[10:]


def test_a_late_divergence_keeps_the_epoch_before_it():
    outcome, module, shown = train([2, math.nan])
    assert (outcome.stopped_by, module.linear.weight.item()) == ("divergence", shown[0])


def test_each_member_gets_its_own_order():
    orders = torch.from_numpy(Step.shuffled_rows(SimpleNamespace(n_orders=3), 50, [0]))
    assert (orders.sort().values == torch.arange(50)).all()
    assert len(orders.unique(dim=0)) == 3


@pytest.mark.parametrize("last_improvement, n_epochs", [(7, 12), (14, 22), (99, 40)])
def test_the_adaptive_rate_is_held_while_validation_improves(last_improvement, n_epochs):
    schedule = Adaptive(TrainingSettings(max_epochs=40, patience=2), steps_per_epoch=100)
    rates = []
    for epoch in range(1, 41):
        rates += [schedule.rate_factor(len(rates) + step) for step in range(100)]
        if schedule.reason_to_stop(epoch, 1 / min(epoch, last_improvement)):
            break
    assert epoch == n_epochs
    assert set(rates[20 : 100 * min(last_improvement, 28)]) == {1}
    assert rates[20:] == sorted(rates[20:], reverse=True) and 0 < rates[-1] < 0.01


@pytest.mark.parametrize(
    "errors, adapts_patience, n_epochs",
    [
        ([3, 2, 4, 5, 6, 7], True, 4),
        ([3, 2, 4, 5, 6, 7], False, 6),
        ([3, 2, 4, 3, 5, 4], True, 6),
        ([99, *range(2, 11)], True, 10),
    ],
)
def test_patience_is_halved_by_a_rising_error_and_doubled_on_clean_rows(
    errors, adapts_patience, n_epochs
):
    schedule = Plateau(TrainingSettings(patience=4, adapts_patience=adapts_patience), 100)
    reasons = [schedule.reason_to_stop(*told) for told in enumerate(errors, 1)]
    assert reasons.index("patience") + 1 == n_epochs
