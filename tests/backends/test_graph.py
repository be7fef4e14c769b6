"""The graph step. On a CPU, a stand-in for the capture calls the step again for each replay."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tabmkit import TabMClassifier, TabMRegressor
from tabmkit.backends.choice import Machine
from tabmkit.backends.torch import backend, devices
from tabmkit.backends.torch.folded import FoldedStep
from tabmkit.backends.torch.graph import GraphStep, Signals, own_stream
from tabmkit.backends.torch.step import TorchStep
from tabmkit.training import disk_rows

pytestmark = pytest.mark.filterwarnings("error:The training step cannot")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

CASES = [
    {"optimizer": "muon", "average_steps": 5, "weighted": True},
    {"optimizer": "muon", "variant": "packed", "embedding": "cosine", "loss": "brier"},
    {"optimizer": "muon", "n_numeric": 40, "loss": "mse", "n_ramps": 2},
    {"variant": "mini", "share_batches": True, "cardinalities": (3, 5000), "n_ramps": 1},
    {"variant": "naive", "embedding": "periodic", "loss": "quantile:0.2,0.7"},
    {"embedding": "periodic-lite", "task": "multilabel", "gradient_clip": 0},
    {"embedding": "linear-relu", "loss": "huber", "cardinalities": (5000, 6000)},
    {"loss": "survival", "task": "survival"},
    {"embedding": "none", "loss": "mae", "batch_size": 7},
    *({"loss": loss} for loss in ("poisson", "gamma", "tweedie:1.5")),
]


class Rehearsed(GraphStep):
    def _capture(self, step):
        return self._own_noise()(step)

    @contextmanager
    def _own_noise(self):
        with torch.random.fork_rng([]):
            torch.set_rng_state(self.generator.get_state())
            yield
            self.generator.set_state(torch.get_rng_state())


@contextmanager
def graph_step(problem, device, dtype=torch.float32):
    is_real = device == "cuda"
    with own_stream(torch.device("cuda", 0)) if is_real else nullcontext():
        kind = GraphStep if is_real else Rehearsed
        with closing(problem.step(kind, device, dtype, signals=Signals())) as step:
            yield step


def assert_trains_as_the_plain_step(problem, step):
    plain = problem.step(TorchStep)
    assert_allclose(problem.train(step), problem.train(plain), rtol=1e-3)
    with step.averaged(), plain.averaged():
        assert_allclose(step.predict(step.rows), plain.predict(plain.rows), rtol=5e-3, atol=2e-3)


@pytest.mark.parametrize("settings", CASES, ids=str)
def test_replays_are_fed_new_rows_and_rates(settings, problem, device):
    given = problem(**settings)
    with graph_step(given, device) as step:
        assert_trains_as_the_plain_step(given, step)
        assert (step.name, len(step.replays)) == ("cuda-graph", 2)


@pytest.mark.parametrize("settings", CASES, ids=str)
def test_a_step_is_the_same_calls_on_the_same_tensors_and_reads_nothing_back(settings, problem):
    class Trace(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            inputs, result = tree_leaves((args, kwargs)), function(*args, **kwargs or {})
            calls.append((str(function), list(map(describe, inputs))))
            read = {address(value) for value in inputs if torch.is_tensor(value)}
            outputs = filter(torch.is_tensor, tree_leaves(result))
            made.update({address(value): value for value in outputs if address(value) not in read})
            return result

    def address(tensor):
        return tensor.untyped_storage().data_ptr()

    def describe(value):
        if not torch.is_tensor(value):
            return value
        return value.shape, None if address(value) in made else address(value)

    given, traces = problem(dropout=0.1, **settings), []
    with graph_step(given, "cpu as a gpu") as step:
        for epoch in (0, 1):
            given.train(step, [epoch])
            calls, made = [], {}
            with Trace():
                step.advance(given.config.batch_size)
            traces.append((calls, made))
    assert traces[0][0] == traces[1][0]
    host = "_local_scalar_dense", "nonzero", "masked_select", "unique", "lift_fresh", "embedding"
    assert not [name for name, _ in calls if any(word in name for word in host)]


@pytest.mark.parametrize("settings", CASES, ids=str)
def test_a_step_needs_no_value_on_the_host(settings, problem, monkeypatch):
    """Tensors on "meta" have shapes alone, and do not mix with those of the CPU."""
    monkeypatch.setattr(devices, "is_gpu", lambda device: True)
    monkeypatch.setattr(torch, "_fused_adamw_", lambda *_, **__: None)  # which "meta" lacks
    step = problem(dropout=0.1, **settings).step(FoldedStep, "meta", torch.bfloat16)
    assert step.update(torch.zeros(step.n_orders, 37, dtype=torch.int64, device="meta")).is_meta


def reads_back(capture, step):
    def synchronised():
        step()
        if torch.cuda.is_available() and torch.cuda.is_current_stream_capturing():
            torch.ones((), device="cuda").item()
        raise RuntimeError("operation not permitted when stream is capturing")

    capture(synchronised)
    raise RuntimeError("operation not permitted when stream is capturing")


def does_nothing(capture, step):
    return lambda: None


def steps_twice(capture, step):
    return capture(lambda: (step(), step()))


@pytest.mark.parametrize(
    "fault, reason",
    [(reads_back, "not permitted"), (does_nothing, "differs"), (steps_twice, "differs")],
)
def test_a_faulty_graph_gives_the_plain_step_and_one_message(fault, reason, problem, device):
    given = problem(optimizer="muon", average_steps=5)
    with graph_step(given, device) as step, pytest.warns(UserWarning, match=reason) as messages:
        step._capture = lambda advance, capture=step._capture: fault(capture, advance)
        assert_trains_as_the_plain_step(given, step)
    assert (step.name, len(messages)) == ("plain", 1)
    with graph_step(given, device) as step:  # The failure has left nothing broken.
        assert_trains_as_the_plain_step(given, step)
    assert torch.rand(2, device=step.device).diff().item()


def test_a_step_keeps_to_its_time_and_hears_an_interrupt(problem, device):
    with graph_step(problem(batch_size=10), device) as step:
        orders = step.shuffled_rows(100, [0])
        assert (orders.sort().values.cpu() == torch.arange(100)).all()
        assert orders.equal(step.shuffled_rows(100, [0])) and not orders[0].equal(orders[1])
        assert len(step.train(orders, 0, 0, [1.0] * 10, 0)) == 1
        assert len(step.train(orders, 10, 1, [1.0] * 9, 1e9)) == 9
        step.signals.interrupted.set()
        with pytest.raises(KeyboardInterrupt):
            step.train(orders, 0, 10, [1.0], 1)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_is_the_same_alone_beside_others_and_after_resuming(dtype, problem):
    given, before = problem(dropout=0.5, embedding="cosine"), torch.cuda.get_rng_state()

    def losses(resumes):
        with graph_step(given, "cuda", dtype) as step:
            first = given.train(step, range(5))
            if not resumes:
                return first + given.train(step, range(5, 10))
            weights, state = step.weights(), step.state()
        with graph_step(given, "cuda", dtype) as step:
            step.load_weights(weights)
            step.load_state(state)
            return first + given.train(step, range(5, 10))

    alone = losses(False)
    with ThreadPoolExecutor(6) as threads:
        for found in threads.map(losses, [True, False] * 6):
            assert_allclose(found, alone, rtol=1e-4)
    assert torch.cuda.get_rng_state().equal(before)
    with graph_step(problem(dropout=0.5, learning_rate=0.0, batch_size=100), "cuda") as step:
        orders = step.shuffled_rows(100, [0])
        assert len({step.train(orders, 0, count, [1.0], 1)[0] for count in range(4)}) == 4


X = np.random.default_rng(0).normal(size=(12_000, 5))
Y = X[:, 0] * X[:, 1] + X[:, 2]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])])
def graphed(request, monkeypatch):
    """The arguments of a whole fit through the graph step."""

    def open_rehearsal(machine, *_):
        opened = backend.TorchBackend("cpu", "float32", None, machine.group, True)
        opened.captures, opened.n_side_by_side = True, 2
        return opened

    if request.param == "cpu":
        monkeypatch.setattr(Machine, "open_backend", open_rehearsal)
        monkeypatch.setattr(backend, "GraphStep", Rehearsed)
        monkeypatch.setattr(backend, "own_stream", nullcontext)
    small = {"k": 2, "d_block": 32, "batch_size": 256, "max_epochs": 8, "random_state": 0}
    return small | {"device": request.param}


@pytest.mark.parametrize("settings", [{"n_bags": 2}, {"preset": "paper", "learning_rate": 0.02}])
def test_a_whole_fit_learns(settings, graphed):
    model = TabMClassifier(**graphed | settings).fit(X[:3000], Y[:3000] > 0)
    assert model.fit_report_["step"] == "cuda-graph"
    assert model.score(X[3000:], Y[3000:] > 0) > 0.9
    assert_allclose(model.predict_proba(X), model.predictor_.predict_proba(X), atol=1e-4)


def test_a_whole_fit_learns_from_streamed_chunks(graphed, tmp_path, monkeypatch):
    monkeypatch.setattr(disk_rows, "CHUNK_BYTES", 2**16)
    path = tmp_path / "table.csv"
    np.savetxt(path, np.column_stack([X, Y]), delimiter=",", header="a,b,c,d,e,y", comments="")
    model = TabMRegressor(**graphed | {"preset": "fast", "max_epochs": 4})
    report = model.fit_files([path], "y", stream=True).fit_report_
    assert (report["step"], report["streamed"]) == ("cuda-graph", True)
    assert report["validation_score"] < 0.2 * Y.std()
