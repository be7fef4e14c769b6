import math
import time

import pytest

from tabmkit.backends.interface import ProcessGroup
from tabmkit.training.budget import Budget


@pytest.fixture
def clock(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def test_pieces_of_a_budget_count_from_now_and_end_with_it(clock):
    budget = Budget.start(60)
    clock[0] += 20
    assert (budget.elapsed, budget.seconds_left) == (20, 40)
    assert budget.share(4) == Budget(120, 130)
    assert budget.within(5) == Budget(120, 125)
    assert budget.within(500) == budget.within(None) == Budget(120, 160)
    assert budget.limited_to(30) == budget.reserve_fraction(0.5) == Budget(100, 130)
    assert not budget.is_spent() and budget.reserve(41).is_spent()


def test_no_limit_stays_no_limit():
    budget = Budget.start()
    for piece in (budget.share(3), budget.within(None), budget.reserve_fraction(0.1)):
        assert piece.seconds_left == math.inf and not piece.is_limited


def test_one_late_process_stops_all_but_only_under_a_limit(clock):
    class WithLateProcess(ProcessGroup):
        def any(self, flag):
            return True

    assert Budget.start(60).is_spent(WithLateProcess())
    assert not Budget.start().is_spent(WithLateProcess())
