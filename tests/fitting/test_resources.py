"""Which device a fit takes, and that PyTorch's default device has no say in it."""

from itertools import count, permutations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from tabmkit import TabMRegressor
from tabmkit.backends import choice, workload
from tabmkit.backends.choice import Machine, agreed_device
from tabmkit.backends.interface import SINGLE_PROCESS
from tabmkit.backends.torch import devices
from tabmkit.baselines import make_baseline
from tabmkit.estimators.on_device import on_device
from tabmkit.fitting import workers
from tabmkit.fitting.dataset import read_dataset
from tabmkit.fitting.model import prepare
from tabmkit.fitting.plan import FitOptions

X = np.random.default_rng(0).normal(size=(20_000, 8))
Y = X[:, 0] + X[:, 1] ** 2
FEW = X[:200], Y[:200]
SMALL_NETWORK = {"k": 2, "d_block": 16, "max_epochs": 2, "n_bags": 1}
SMALL = SMALL_NETWORK | {"random_state": 0}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(scope="module")
def dataset():
    return read_dataset(X, Y, "regression")


@pytest.fixture
def gpu(monkeypatch):
    """A listed card. Its trial operation is made on the CPU, and both sides' times are set."""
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

    def seconds(machine, work):
        if isinstance(answer := card.seconds[machine.device], Exception):
            raise answer
        return answer

    card.seconds = {"cpu": 100, "cuda:0": 1}
    monkeypatch.setattr(choice, "_seconds", seconds)
    return card


def chosen(dataset, group=SINGLE_PROCESS, **options):
    options = FitOptions(**options)
    return workers.choose_resources(options, dataset, options.config(dataset.shape), group).device


def absolute_error(outputs, target):
    return (outputs - target).abs() * torch.ones(1)


def group_with(*others):
    return SimpleNamespace(size=1 + len(others), all_gather=lambda own: [own, *others])


@pytest.mark.parametrize(
    "options, cpu_seconds, expected, is_gpu_tried",
    [
        ({"preset": "paper"}, 100, "cuda:0", True),
        ({"preset": "paper"}, choice.GPU_START_SECONDS + 0.5, "cpu", True),
        ({"preset": "paper"}, choice.GPU_START_SECONDS - 0.5, "cpu", False),
        ({"preset": "paper", "time_limit": 5}, 100, "cpu", False),
        ({"overrides": SMALL_NETWORK}, AssertionError("It is not even timed."), "cpu", False),
        ({"overrides": {"loss": absolute_error}}, 0, "cuda:0", True),
        ({"group": group_with(("cuda:1", False))}, 0, "cuda:0", True),
        ({"preset": "paper", "ray_address": "auto"}, 100, "cuda", True),
        ({"preset": "paper", "ray_address": "auto"}, 1, "cpu", False),
    ],
)
def test_auto_takes_a_gpu_only_for_a_fit_that_gains(
    options, cpu_seconds, expected, is_gpu_tried, dataset, gpu
):
    gpu.seconds["cpu"] = cpu_seconds
    assert (chosen(dataset, **options), gpu.n_trials) == (expected, is_gpu_tried)


@pytest.mark.parametrize("embedding", ["piecewise", "periodic"])
def test_a_fit_is_timed_by_a_few_of_its_steps(embedding, monkeypatch):
    frame = pd.DataFrame({"x": X[:900, 0], "level": list("abc") * 300})
    dataset = read_dataset(frame, Y[:900], "regression")
    given = SMALL_NETWORK | {"embedding": embedding, "batch_size": 100, "n_bags": 3}
    work = workers._workload(dataset, FitOptions(overrides=given).config(dataset.shape))
    monkeypatch.setattr(workload, "time", SimpleNamespace(perf_counter=count().__next__))
    assert choice._seconds(Machine("cpu", "auto", 1), work) == 3 * 2 * 9


def test_auto_follows_a_step_that_was_asked_for(dataset, gpu, monkeypatch):
    monkeypatch.setenv("TABMKIT_STEP", "native")
    assert chosen(dataset, preset="paper") == "cpu"


def test_processes_agree_on_the_kind_of_device(dataset, gpu):
    with pytest.warns(UserWarning, match="Process 2 has no GPU"):
        assert chosen(dataset, group_with(("cuda:1", False), ("cpu", False))) == "cpu"
    for own, other in permutations([("cpu", False), ("cuda:1", True)]):
        with pytest.raises(ValueError, match="another was told to use a GPU"):
            agreed_device(*own, group_with(other))


def test_a_gpu_gets_a_wider_network_which_a_resumed_fit_keeps(gpu, tmp_path):
    large = read_dataset(np.vstack([X, -X]), np.tile(Y, 2), "regression")

    def width(device, folder=None):
        options = FitOptions(device=device, checkpoint_dir=folder)
        with prepare(large, options, "fit") as (plan, *_):
            return options.config(plan.shape).d_block

    assert width("cpu") < width("cuda") == width("cuda", tmp_path) == width("cpu", tmp_path)


def test_a_gpu_without_room_is_passed_over(dataset, gpu):
    gpu.seconds["cuda:0"] = MemoryError("The GPU ran out of memory. Lower batch_size.")
    with pytest.warns(UserWarning, match=r"\(The GPU ran out of memory\)"):
        assert chosen(dataset, preset="paper") == "cpu"
    gpu.free = 0
    with pytest.warns(UserWarning, match="0.0 GB free"):
        assert chosen(dataset, preset="paper") == "cpu"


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
def test_a_real_gpu_passes_its_trial_and_trains_as_the_default_device(dataset):
    assert devices.usable_gpu().type == "cuda"
    assert TabMRegressor(**SMALL).fit(*FEW).fit_report_["device"] == "cpu"
    paper = FitOptions(preset="paper", n_jobs=1)
    assert workers.choose_resources(paper, dataset, paper.config(dataset.shape)).device != "cpu"
    with torch.device("cuda"):
        model = TabMRegressor(loss=absolute_error, **SMALL).fit(*FEW)
    assert model.fit_report_["device"].startswith("cuda")
    assert np.isfinite(model.predict(FEW[0])).all()
