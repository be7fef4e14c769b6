"""Which device a fit takes, and that PyTorch's default device has no say in it."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from tabmkit import TabMRegressor
from tabmkit.backends.process_group import SINGLE_PROCESS
from tabmkit.backends.torch import devices
from tabmkit.baselines import make_baseline
from tabmkit.estimators.on_device import on_device
from tabmkit.fitting import resources
from tabmkit.fitting.dataset import read_dataset
from tabmkit.fitting.options import FitOptions

X = np.random.default_rng(0).normal(size=(20_000, 8))
Y = X[:, 0] + X[:, 1] ** 2
FEW = X[:200], Y[:200]
SMALL = {"k": 2, "d_block": 16, "max_epochs": 2, "n_bags": 1, "random_state": 0}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(scope="module")
def dataset():
    return read_dataset(X, Y, "regression")


@pytest.fixture
def gpu(monkeypatch):
    """A listed card. Its trial operation is recorded, and made on the CPU."""
    card, ones = SimpleNamespace(free=10**10, error=None, n_trials=0), torch.ones

    def ones_on_card(*size, device, dtype):
        card.n_trials += device.type == "cuda"
        if card.error:
            raise card.error
        return ones(*size, dtype=dtype)

    answers = {"is_available": True, "device_count": 1, "current_device": 0}
    answers |= {"get_device_capability": (9, 0), "memory_reserved": 0, "memory_allocated": 0}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (card.free, 10**11))
    monkeypatch.setattr(torch, "ones", ones_on_card)
    return card


def chosen(dataset, group=SINGLE_PROCESS, **options):
    options = FitOptions(**options)
    return resources.choose_resources(options, dataset, options.config(dataset.shape), group).device


def absolute_error(outputs, target):
    return (outputs - target).abs() * torch.ones(1)


@pytest.mark.parametrize(
    "options, expected",
    [
        ({}, "cpu"),
        ({"preset": "fast"}, "cpu"),
        ({"preset": "paper"}, "cuda:0"),
        ({"preset": "paper", "n_jobs": 1}, "cuda:0"),
        ({"n_jobs": 1}, "cpu"),
        ({"overrides": {"loss": absolute_error}}, "cuda:0"),
        ({"group": SimpleNamespace(size=2)}, "cuda:0"),
        ({"preset": "paper", "ray_address": "auto"}, "cuda"),
        ({"ray_address": "auto"}, "cpu"),
    ],
)
def test_auto_takes_a_gpu_only_for_a_fit_that_gains(options, expected, dataset, gpu):
    assert chosen(dataset, **options) == expected
    assert gpu.n_trials == (expected != "cpu")


@pytest.mark.parametrize("step, preset, expected", [("native", "paper", "cpu")])
def test_auto_follows_a_step_that_was_asked_for(step, preset, expected, dataset, gpu, monkeypatch):
    monkeypatch.setenv("TABMKIT_STEP", step)
    assert chosen(dataset, preset=preset) == expected


def test_a_gpu_that_was_named_is_taken_for_any_fit(dataset, gpu):
    assert chosen(dataset, preset="fast", device="cuda") == "cuda:0"


def test_a_gpu_that_is_listed_but_cannot_compute_is_passed_over(dataset, gpu):
    gpu.error = RuntimeError("CUDA error: no kernel image is available\nFor debugging, ...")
    with pytest.warns(UserWarning, match=r"\(CUDA error: no kernel image is available\), so"):
        assert chosen(dataset, preset="paper") == "cpu"
    with pytest.warns(UserWarning, match="no kernel image"):
        assert devices.choose_device("auto").type == "cpu"  # as the baselines ask


@pytest.fixture(params=["meta", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])])
def other_default(request):
    """A tensor that strays to "meta" has no values, so it fails as one on a GPU would."""
    yield lambda: torch.set_default_device(request.param)
    torch.set_default_device(None)


@pytest.mark.parametrize(
    "step, settings",
    [
        ("native", {}),
        ("plain", {"dropout": 0.1}),
        ("plain", {"dropout": 0.1, "monotonic_cst": [1] + [0] * 7}),
        ("auto", {"embedding": "periodic", "loss": absolute_error}),
    ],
)
def test_the_default_device_does_not_change_a_fit(step, settings, other_default, monkeypatch):
    monkeypatch.setenv("TABMKIT_STEP", step)
    model = TabMRegressor(device="cpu", **SMALL | settings)
    expected = model.fit(*FEW).predict(FEW[0])
    other_default()
    assert_array_equal(model.fit(*FEW).predict(FEW[0]), expected)
    assert_allclose(on_device(model.predictor_, "cpu").predict(FEW[0]), expected, atol=1e-4)
    assert torch.get_default_device().type != "cpu"


@pytest.mark.parametrize("name", ["mlp-ple", "tabr"])
def test_the_default_device_does_not_change_a_baseline(name, other_default):
    model = make_baseline(name, "regression", 0, max_epochs=1, d_block=8, device="cpu")
    expected = model.fit(*FEW).predict(FEW[0])
    other_default()
    assert_array_equal(model.fit(*FEW).predict(FEW[0]), expected)


@pytest.mark.gpu
@needs_gpu
def test_a_real_gpu_passes_its_trial_and_trains_as_the_default_device():
    assert devices.usable_gpu().type == "cuda"
    assert TabMRegressor(**SMALL).fit(*FEW).fit_report_["device"] == "cpu"
    with torch.device("cuda"):
        model = TabMRegressor(loss=absolute_error, **SMALL).fit(*FEW)
    assert model.fit_report_["device"].startswith("cuda")
    assert np.isfinite(model.predict(FEW[0])).all()
