import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.stats import ks_2samp

from tabmkit import TabMRegressor, load, nn
from tabmkit.backends import choice
from tabmkit.backends.native import core as native
from tabmkit.backends.torch.modules import build_embedding, module_name
from tabmkit.fitting.presets import Config
from tabmkit.network.embeddings import EMBEDDINGS

SMALL = {"preset": "fast", "d_block": 16, "max_epochs": 2, "random_state": 0, "device": "cpu"}
X = np.random.default_rng(0).normal(size=(200, 3))
Y = X[:, 0] + X[:, 1] ** 2


def fit(**settings):
    return TabMRegressor(**SMALL | settings).fit(X, Y)


@pytest.mark.parametrize(
    "requested, settings, expected",
    [
        ("auto", {}, "native"),
        ("native", {"preset": "paper", "k": 2}, "native"),
        ("plain", {}, "plain"),
        ("auto", {"embedding": "periodic"}, "plain"),
        ("auto", {"loss": lambda outputs, y: (outputs - y).abs()}, "plain"),
    ],
)
def test_the_report_names_the_step_and_its_instruction_set(
    requested, settings, expected, monkeypatch
):
    monkeypatch.setenv("TABMKIT_STEP", requested)
    monkeypatch.setenv("TABMKIT_ISA", "baseline")
    report = fit(**settings).fit_report_
    assert (report["step"], report["isa"]) == (
        expected,
        "baseline" if expected == "native" else None,
    )


def test_asking_for_the_native_step_where_it_cannot_run_gives_the_reason(monkeypatch):
    monkeypatch.setenv("TABMKIT_STEP", "native")
    with pytest.raises(ValueError, match="lacks the embedding 'periodic'"):
        fit(embedding="periodic")


def test_without_the_core_a_fit_says_so_once_and_models_predict_alike(monkeypatch, tmp_path):
    with_core = fit()
    with_core.save(tmp_path / "model.tabm")
    expected = with_core.predict(X)
    monkeypatch.setattr(native, "core", None)
    monkeypatch.setattr(native, "why_missing", "it was installed without a compiler")
    choice._warn_once.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert fit(n_bags=2).fit_report_["step"] == fit().fit_report_["step"] == "plain"
    assert sum("without a compiler" in str(warning.message) for warning in caught) == 1
    assert_allclose(load(tmp_path / "model.tabm").predict(X), expected, atol=1e-5)


@pytest.mark.parametrize("first, second", [("native", "plain"), ("plain", "native")])
@pytest.mark.parametrize("variant", ["tabm", "mini"])
def test_one_step_goes_on_from_anothers_checkpoint(first, second, variant, monkeypatch, tmp_path):
    settings = {"variant": variant, "precision": "float32", "batch_size": 40, "max_epochs": 1}
    settings |= {"refit": False}
    monkeypatch.setenv("TABMKIT_STEP", first)
    unbroken = fit(**settings)
    assert fit(checkpoint_dir=tmp_path, time_limit=1e-9, **settings).fit_report_["n_steps"] == 1
    monkeypatch.setenv("TABMKIT_STEP", second)
    assert_allclose(
        fit(checkpoint_dir=tmp_path, **settings).predict(X), unbroken.predict(X), atol=1e-3
    )


@pytest.mark.parametrize("embedding", EMBEDDINGS)
@pytest.mark.parametrize("variant", ["tabm", "mini", "packed", "naive"])
def test_start_values_are_distributed_as_the_modules(variant, embedding):
    config = Config(variant=variant, embedding=embedding, k=8, d_block=200, loss="", metric="")
    numeric = np.random.default_rng(0).normal(size=(50, 60)).astype(np.float32)
    spec = config.spec(config.fit_embedding(numeric), [2, 5], 20)
    shape = {"variant": variant, "k": 8, "d_block": 200, "n_blocks": 2, "d_out": 20}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        embedded = build_embedding(spec.embedding)
        module = nn.TabM(n_numeric=60, cardinalities=[2, 5], embedding=embedded, **shape)
    expected = dict(module.named_parameters())
    weights = {module_name(spec, name): a for name, a in spec.untrained(0).weights.items()}
    assert weights.keys() == expected.keys()
    for name, array in weights.items():
        reference = expected[name].detach().numpy()
        assert (array.shape, array.dtype) == (reference.shape, reference.dtype)
        # Members or columns that share a draw there share one here.
        assert len(np.unique(array)) == pytest.approx(len(np.unique(reference)), rel=0.02), name
        assert ks_2samp(np.unique(array), np.unique(reference)).pvalue > 1e-4, name
