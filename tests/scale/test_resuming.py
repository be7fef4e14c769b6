import json
import runpy
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_friedman1

from tabmkit import TabMRegressor, load, read_table, tune
from tabmkit.training.loop import Trainer

resource = pytest.importorskip("resource")

SCRIPT = Path(__file__).with_name("killed_fits.py")
KILLED = runpy.run_path(str(SCRIPT))
MODEL = TabMRegressor(
    k=2, d_block=16, max_epochs=4, n_bags=1, dropout=0.1, device="cpu", n_jobs=1, random_state=0
)
X, Y = make_friedman1(200, 5, random_state=0)


@pytest.fixture
def steps(monkeypatch):
    taken, take_steps = [], Trainer._take_steps

    def counted(*given):
        taken.extend(range(n_steps := take_steps(*given)))
        return n_steps

    monkeypatch.setattr(Trainer, "_take_steps", counted)
    return taken


@pytest.fixture(scope="module")
def after_kills(tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    KILLED["write_table"](folder / "table.parquet")
    subprocess.run([sys.executable, SCRIPT, folder], check=True)
    return folder


@contextmanager
def files_no_larger_than(n_bytes):
    """Writes fail halfway, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def course(model):
    return [record | {"seconds": 0} for record in model.history_]


@pytest.mark.parametrize("case", KILLED["CASES"])
def test_a_killed_fit_goes_on_to_the_model_of_an_unbroken_one(
    after_kills, case, monkeypatch, steps
):
    table, patches = after_kills / "table.parquet", (monkeypatch.setattr, monkeypatch.setenv)
    resumed = KILLED["fit"](case, table, *patches, checkpoint_dir=after_kills / case)
    n_steps_left = len(steps)
    unbroken = KILLED["fit"](case, table, *patches)

    assert 0 < n_steps_left <= len(steps) - n_steps_left - 12
    rows = read_table(table)
    assert_array_equal(resumed.predict_members(rows), unbroken.predict_members(rows))
    assert course(resumed) == course(unbroken)
    assert resumed.fit_report_["validation_score"] == unbroken.fit_report_["validation_score"]
    assert not list((after_kills / case).glob(".*"))


def test_calls_cut_short_by_the_time_limit_add_up_to_the_unbroken_fit(tmp_path):
    model = clone(MODEL).set_params(checkpoint_dir=tmp_path, time_limit=1e-9)
    counts = [model.fit(X, Y).fit_report_["n_steps"] for _ in range(4)]
    assert counts == [1, 2, 3, 4]
    model.set_params(time_limit=None).fit(X, Y)
    assert_array_equal(model.predict(X), clone(MODEL).fit(X, Y).predict(X))


def test_a_finished_fit_is_not_trained_again_and_keeps_its_drawn_seed(tmp_path, steps):
    model = clone(MODEL).set_params(checkpoint_dir=tmp_path / "new" / "folder", random_state=None)
    first = clone(model).fit(X, Y)
    steps.clear()
    assert_array_equal(model.fit(X, Y).predict(X), first.predict(X))
    assert not steps
    model.save(tmp_path / "model.tabm")
    assert load(tmp_path / "model.tabm").checkpoint_dir is None


def test_a_checkpoint_of_another_fit_is_refused_with_the_reason(tmp_path):
    model = clone(MODEL).set_params(checkpoint_dir=tmp_path).fit(X, Y)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for other in ((X, Y + 1), (X[::-1], Y[::-1]), (X, Y, np.arange(200) + 1)):
        with pytest.raises(ValueError, match="from other data"):
            model.fit(*other)
    with pytest.raises(ValueError, match=r"other settings \(k=2, not 3\)"):
        clone(model).set_params(k=3).fit(X, Y)
    with pytest.raises(ValueError, match="random_state=0, not 1"):
        clone(model).set_params(random_state=1).fit(X, Y)
    with pytest.raises(ValueError, match="for a fit, not a search"):
        tune(model, X, Y)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}

    record = tmp_path / "tabmkit-checkpoint.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"release": "0.0.1"}))
    with pytest.raises(ValueError, match=r"by tabmkit 0\.0\.1"):
        model.fit(X, Y)


@pytest.mark.parametrize("pattern", ["*.npz", "*.json"])
@pytest.mark.parametrize("share_left", [0, 0.5])
def test_a_damaged_checkpoint_is_named(tmp_path, pattern, share_left):
    model = clone(MODEL).set_params(checkpoint_dir=tmp_path, refit=False).fit(X, Y)
    (path,) = tmp_path.glob(pattern)
    path.write_bytes(path.read_bytes()[: int(share_left * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"{path.name} is damaged"):
        model.fit(X, Y)


def test_a_checkpoint_with_any_part_zeroed_is_refused(tmp_path):
    model = clone(MODEL).set_params(checkpoint_dir=tmp_path, time_limit=1e-9).fit(X, Y)
    (path,) = tmp_path.glob("*.npz")
    whole = path.read_bytes()
    for start in range(0, len(whole), 4096):
        part = whole[start : start + 4096]
        path.write_bytes(whole[:start] + bytes(len(part)) + whole[start + 4096 :])
        with pytest.raises(ValueError, match="is damaged"):
            model.fit(X, Y)


def test_a_full_disk_leaves_the_earlier_checkpoint_and_model_whole(tmp_path):
    folder = tmp_path / "kept"
    model = clone(MODEL).set_params(checkpoint_dir=folder, time_limit=1e-9, refit=False).fit(X, Y)
    model.save(folder / "model.tabm")
    shutil.copytree(folder, tmp_path / "before")

    with files_no_larger_than(4096):
        with pytest.warns(UserWarning, match="checkpoint could not be written") as warned:
            model.set_params(time_limit=None).fit(X, Y)
        with pytest.raises(OSError):
            model.save(folder / "model.tabm")

    assert [each.category for each in warned].count(UserWarning) == 1
    assert_array_equal(model.predict(X), clone(MODEL).set_params(refit=False).fit(X, Y).predict(X))
    now, before = ({p.name: p.read_bytes() for p in own.iterdir()} for own in tmp_path.iterdir())
    assert now == before
