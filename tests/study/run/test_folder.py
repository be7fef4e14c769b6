import json
import shutil
from pathlib import Path

import pytest

from tabmkit.study import make_report, run_study
from tabmkit.study.run.store import Store, open_store

SAMPLES = Path(__file__).parent / "samples"
DOUBLE = {"name": "doubles.Double", "raw": True}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_only_what_is_new_is_run(study, calls, tmp_path):
    keys = {"protocol": "tabm", "trials": 2, "seeds": 1, "ensemble_size": 2}
    weak = {"name": "linear", "label": "weak", "trials": 0, "settings": {"C": 1e-6}}
    datasets = [*study()["datasets"], {"sklearn": "iris"}]
    steps = [
        ({}, 3),
        ({}, 0),
        ({"seeds": 2}, 1),
        ({"models": ["linear", weak]}, 2),
        ({"datasets": datasets}, 6),
        ({"folds": 2, "models": [weak | {"only": ["iris"]}]}, 2),
    ]
    for change, n_fits in steps:
        calls.clear()
        keys |= change
        results = run_study(study(**keys), tmp_path / "out")
        assert len(calls) == n_fits, change
    assert results.ensemble_size.value_counts().to_dict() == {1: 10, 2: 5}
    assert [call["estimator"].get_params()["C"] for call in calls] == [1e-6] * 2


@pytest.mark.parametrize(
    "change, message",
    [
        ({"models": [{"name": "linear", "settings": {"C": 2}}]}, "model 'linear' has changed"),
        ({"models": [{"name": "random-forest", "label": "linear"}]}, "name was linear"),
        ({"trials": 3}, "trials was 0, is 3"),
        ({"max_rows": 80}, "rows was 100, is 80"),
        ({"regression_metric": "mae"}, "another protocol"),
        (None, "its values differ"),
    ],
)
def test_changes_under_one_name_are_refused(change, message, study, table, calls, tmp_path):
    run_study(study(), tmp_path / "out")
    before = contents(tmp_path / "out")
    if change is None:
        table.loc[50, "colour"] = "pink"
        table.to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(ValueError, match=message):
        run_study(study(**change or {}), tmp_path / "out")
    assert contents(tmp_path / "out") == before


def test_failures_are_kept_until_retried_or_mended(study, calls, tmp_path, capsys):
    def run(fault, **options):
        calls.clear()
        models = ["linear", DOUBLE | {"settings": {"fault": fault}}]
        keys = {"models": models, "seeds": 2, "ensemble_size": 2}
        results = run_study(study(**keys), tmp_path / "out", **options)
        return len(calls), results[results.model != "linear"]

    _, failed = run("error")
    assert list(failed.status) == ["error"] * 3 and failed.score.isna().all()
    assert "RuntimeError: No luck." in capsys.readouterr().err
    assert run("error")[0] == 0
    assert run("error", retry_failed=True)[0] == 2
    assert set(run("nan")[1].message) == {"ValueError: The model predicted NaN or infinity."}
    assert list(run(None)[1].status) == ["ok"] * 3


def test_no_seed_is_run_when_every_trial_fails(study, calls, tmp_path):
    models = [{"name": "linear", "settings": {"max_iter": -1}}]
    results = run_study(study(models=models, protocol="kohli", trials=2), tmp_path / "out")
    assert len(calls) == 2
    assert results.message[0].startswith("Every trial failed")


def test_a_half_written_line_is_run_again_and_a_damaged_one_is_reported(study, calls, tmp_path):
    whole = run_study(study(seeds=3), tmp_path / "out")
    path = tmp_path / "out" / "runs.jsonl"
    path.write_bytes(path.read_bytes()[:-40])
    assert len(Store(path.parent).tables()[0]) == 2
    assert run_study(study(seeds=3), path.parent).score.equals(whole.score)
    assert len(calls) == 4
    path.write_bytes(path.read_bytes()[1:])
    with pytest.raises(ValueError, match="line 1, is damaged"):
        Store(path.parent).tables()


def test_names_never_become_paths(study, calls, tmp_path):
    name = '../../a/b:*?"\n[red]é'
    datasets = [study()["datasets"][0] | {"name": name}]
    keys = {"models": [DOUBLE | {"label": name}], "seeds": 2, "ensemble_size": 2}
    results = run_study(study(datasets=datasets, **keys), tmp_path / "deep" / "out")
    assert {*results.dataset, *results.model} == {name}
    written = contents(tmp_path).keys() - {tmp_path / "table.csv"}
    assert {path.parent.name for path in written} == {"out", "predictions"}


def test_a_folder_in_use_or_of_other_files_is_refused(study, calls, tmp_path):
    with open_store(tmp_path / "out"), pytest.raises(ValueError, match="already running"):
        run_study(study(), tmp_path / "out")
    with pytest.raises(ValueError, match="something other than a study"):
        run_study(study(), tmp_path)
    assert calls == []


def test_versions_are_recorded_and_a_change_is_announced(study, calls, tmp_path, monkeypatch):
    run_study(study(), tmp_path / "out")
    monkeypatch.setattr("tabmkit.__version__", "99")
    with pytest.warns(UserWarning, match=r"tabmkit was [\d.]+, is 99"):
        run_study(study(seeds=2), tmp_path / "out")
    lines = (tmp_path / "out" / "runs.jsonl").read_text().splitlines()
    assert [json.loads(line)["versions"]["tabmkit"] == "99" for line in lines] == [False, True]


def test_progress_shows_the_time_left(study, calls, tmp_path, capsys, monkeypatch):
    def slow(work):
        return work(), 60.0

    monkeypatch.setattr("tabmkit.study.run.measuring.timed", slow)
    run_study(study(), tmp_path / "out", verbose=False)
    assert capsys.readouterr().err == ""
    run_study(study(seeds=4), tmp_path / "out")
    lines = capsys.readouterr().err.splitlines()
    assert (lines[0], lines[-1]) == ("1 of 4 fits, about 0:03:00 left", "4 of 4 fits")


@pytest.mark.filterwarnings("ignore:Libraries have changed")
def test_a_version_1_folder_opens_and_goes_on(calls, tmp_path):
    folder = shutil.copytree(SAMPLES / "version-1", tmp_path / "out")
    results, datasets = Store(folder).tables()
    assert list(results.ensemble_size) == [1, 2, 1] * 2
    assert list(results.metric) == ["rmse"] * 3 + ["accuracy"] * 3
    assert list(datasets.split_type) == ["stratified", "random"]

    runs = folder / "runs.jsonl"
    runs.write_text("".join(runs.read_text().splitlines(keepends=True)[:-1]))
    again = run_study(SAMPLES / "study.toml", folder)
    assert calls == []
    assert list(again.score) == pytest.approx(list(results.score))

    (folder / "study.json").write_text('{"format_version": 2}')
    with pytest.raises(ValueError, match="Upgrade tabmkit"):
        Store(folder).tables()


@pytest.mark.filterwarnings("ignore:Libraries have changed")
@pytest.mark.parametrize("protocol", ["defaults", "kohli"])
def test_a_folder_goes_on_as_it_began_though_the_protocol_changed(
    protocol, calls, tmp_path, recwarn
):
    """Release 0.1.0 stopped boosters after 20 rounds under "defaults", and had no limits."""
    folder = shutil.copytree(SAMPLES / f"0.1.0-{protocol}", tmp_path / "out")
    keys = {"protocol": protocol, "datasets": [{"sklearn": "iris"}], "models": ["lightgbm"]}
    keys["trials"] = 2 if protocol == "kohli" else 0
    methods = make_report(folder).methods
    assert "stopped after 20 rounds" in methods and "no time limit" in methods
    assert "machine was not recorded" in methods

    before = (folder / "runs.jsonl").read_text()
    run_study(keys, folder)
    assert calls == [] and (folder / "runs.jsonl").read_text() == before
    run_study(keys | {"seeds": 2}, folder)
    assert [call["estimator"].get_params()["patience"] for call in calls] == [20]
    assert "stopped after 20 rounds" in make_report(folder).methods
    was_told = any("settings that it began with" in str(each.message) for each in recwarn)
    assert was_told == (protocol == "defaults")


@pytest.mark.parametrize(
    "stored",
    [
        "14f9a28830a576fdee7212d4d5789b229997b9621cb5fa60fe665358b457598b",
        "988b63f233199a3b8d3cb720b5282095e8ba295e1d7cc589d86f29b646b34e42",
    ],
    ids=["pandas 2.2", "pandas 3.1"],
)
def test_a_folder_resumes_across_an_upgrade_of_pandas(stored, study, calls, tmp_path):
    """These are the checksums that release 0.2.0 gave this table."""
    rows = [f"2024-01-{1 + at:02},{['a', 'b', ''][at % 3]},{at / 2}\n" for at in range(25)]
    (tmp_path / "table.csv").write_text("day,kind,y\n" + "".join(rows))
    run_study(study(), tmp_path / "out")
    path = tmp_path / "out" / "study.json"
    manifest = json.loads(path.read_text())
    manifest["datasets"]["table"]["checksum"] = stored
    path.write_text(json.dumps(manifest))
    assert list(run_study(study(seeds=2), tmp_path / "out").seed) == [0, 1]
    assert len(calls) == 2


@pytest.mark.parametrize(
    "columns, stored",
    [
        (
            [["2009-10", "2010-11", "2011-12"]],
            "22b22f983ab9e522b51d43c28ae44a9522f1ff196033c835f0e8a2137c7f36d2",
        ),
        (
            [["25/03/45", "26/04/51", "13/05/62"]],
            "382d4e96e5a4b29b1a690045ee2071ae3efbbc63bb2627315ba6040452d82596",
        ),
        (
            [
                *(["2009-10", "2010-11", "2011-12"], ["$5.5", "€7", ""]),
                *(["3 März 2020", "4 Mai 2020", ""], ["3 May 2020", "4 May 2020", ""]),
                *(["5 usd", "6 usd", "7 usd"], ["true", "false", "true"]),
                *(["2012-13", "2013-14", "2014-15"], ["a", "b", "c"]),
            ],
            "ffa6e249e7dfddbf87be6936296e7fca05d0d489d63a087bebab9d0028394b0d",
        ),
    ],
    ids=["periods", "two-digit years", "several kinds"],
)
def test_a_folder_resumes_though_its_file_is_now_read_otherwise(
    columns, stored, study, calls, tmp_path
):
    """These are the checksums that release 0.2.0 gave these tables."""
    header = [*(f"c{at}" for at in range(len(columns))), "y"]
    rows = [[*(cells[at % 3] for cells in columns), str(at / 2)] for at in range(25)]
    text = "".join(",".join(row) + "\n" for row in [header, *rows])
    (tmp_path / "table.csv").write_text(text, "utf-8")
    run_study(study(), tmp_path / "out")
    path = tmp_path / "out" / "study.json"
    manifest = json.loads(path.read_text())
    manifest["datasets"]["table"]["checksum"] = stored
    path.write_text(json.dumps(manifest))
    with pytest.warns(match="as an earlier release read them"):
        assert list(run_study(study(seeds=2), tmp_path / "out").seed) == [0, 1]
    assert [call["train"].X.c0.dtype.kind for call in calls] == ["O", "M"]

    (tmp_path / "table.csv").write_text(text.replace(",1.5\n", ",1.6\n"), "utf-8")
    with pytest.raises(ValueError, match="its values differ"):
        run_study(study(seeds=3), tmp_path / "out")
