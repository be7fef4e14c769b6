import tomllib
from itertools import product
from pathlib import Path

import pytest

from tabmkit.cli import main
from tabmkit.study.run.entries import check_entry
from tabmkit.study.run.plan import listed_datasets, open_plan

TABLE = '[[datasets]]\nfile = "table.csv"\ntarget = "y"\n'
GOOD = 'models = ["linear"]\n' + TABLE


@pytest.fixture
def command(table, calls, tmp_path, capsys):
    def run(content, *more):
        path = tmp_path / "study.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with pytest.raises(SystemExit) as ending:
            main(["study", "run", str(path), "-o", str(tmp_path / "out"), *more])
        return ending.value.code, *capsys.readouterr()

    return run


def test_a_file_from_windows_runs_with_paths_from_its_folder(command, tmp_path):
    text = GOOD.replace('"y"', '"Y "').replace("\n", "\r\n")
    status, out, _ = command(text.encode("utf-8-sig"))
    assert (status, out) == (0, f"{tmp_path / 'out'} holds 1 run of 1 model on 1 dataset.\n")


def test_failed_runs_are_counted(command):
    model = '[[models]]\nname = "doubles.Double"\nraw = true\nsettings = {fault = "error"}\n'
    status, out, _ = command(TABLE + model)
    assert status == 0 and "Failed: 1 error." in out


@pytest.mark.parametrize(
    "text, message",
    [
        ("seed = 3\n" + GOOD, "Unknown key 'seed' in the study. Did you mean 'seeds'?"),
        (GOOD + "seeds = 3", "move it above"),
        (GOOD + 'time_colum = "x"', "Did you mean 'time_column'?"),
        (GOOD + '[[datasets]]\nfiel = "a.csv"', "in dataset 2. Did you mean 'file'?"),
        ('seeds = "3"\n' + GOOD, "seeds must be a whole number"),
        ("folds = true\n" + GOOD, "folds must be a whole number"),
        ("time_limit = nan\n" + GOOD, "time_limit must be a number above 0"),
        ('protocol = "kohl"\n' + GOOD, "one of 'defaults', 'plain', 'tabm', 'kohli'"),
        ('protocol = "kohli"\nfolds = 5\n' + GOOD, "has 4 folds"),
        (GOOD.replace("[[datasets]]", "[datasets]"), "headed [[datasets]]"),
        (GOOD.replace('"y"', "“y”"), "not valid TOML"),
        (GOOD.encode("utf-16"), "not UTF-8"),
        (TABLE, "no models"),
        ('models = ["linear"]', "no datasets"),
        (GOOD.replace("linear", "lineer"), "Did you mean 'linear'?"),
        (GOOD.replace('"linear"', '"linear", "linear"'), "a different label"),
        (TABLE + '[[models]]\nname = "linear"\nC = 1', "settings = {...}"),
        (TABLE + '[[models]]\nname = "linear"\nsettings = {max_itre = 1}', "'max_iter'?"),
        (TABLE + '[[models]]\nname = "tabm"\nsettings = {k = -1}', "'k' parameter"),
        (TABLE + '[[models]]\nname = "linear"\nsettings = {random_state = 1}', "key seeds"),
        (TABLE + '[[models]]\nname = "linear"\nonly = ["tabel"]', "Did you mean 'table'?"),
        (TABLE + '[[models]]\nname = "linear"\nraw = true', "can be raw"),
        (GOOD + TABLE + 'drop = ["x"]', "a different name"),
        (GOOD + TABLE.replace("table.", "absent."), "absent.csv"),
        (GOOD.replace('target = "y"', ""), "Name the column to predict"),
        (GOOD + 'drop = ["color"]', "Dataset 'table': Column 'color' is missing"),
        (GOOD + 'time_column = "colour"', "cannot order the rows"),
        (GOOD + 'time_column = "x"\nsplit = "random"', "Keep one"),
        (GOOD + 'split = "stratified"', "Only classes"),
        (GOOD + "max_rows = 2", "cannot give split 1"),
        (GOOD + 'category = "tabula"', "Unknown category"),
        (GOOD + '[[datasets]]\ncatalogue = "cc19"', "Did you mean 'cc18'?"),
    ],
)
def test_mistakes_are_reported_before_any_work(text, message, command, calls, tmp_path):
    status, out, err = command(text)
    assert (status, out, calls) == (2, "", [])
    assert message in err
    assert not (tmp_path / "out").exists()


def test_datasets_are_listed_without_being_read(tmp_path):
    (tmp_path / "index.csv").write_text("name,file,target,year,rows\na,a.csv,y,1999,50\n")
    (tmp_path / "study.toml").write_text(
        '[[datasets]]\nindex = "index.csv"\ncategory = "HomE"\n'
        '[[datasets]]\ncatalogue = "cc18"\nonly = [31, "kr-vs-kp-3"]\nexclude = [3]\n'
        "[[datasets]]\nopenml_dataset = 999999\nyear = 2020\n"
    )
    listed = listed_datasets(tmp_path / "study.toml")
    known = listed[["dataset", "openml_id", "year", "rows", "category"]].astype(object).fillna(0)
    assert known.values.tolist() == [
        ["a", 0, 1999, 50, "homogeneous"],
        ["credit-g-31", 31, 1994, 1000, 0],
        ["openml-999999", 999999, 2020, 0, 0],
    ]


def test_the_example_is_a_valid_study():
    with open_plan(Path(__file__).parents[3] / "examples" / "study.toml") as plan:
        for source, model in product(plan.sources, plan.models):
            model.check(source.load().task)
    assert len(plan.sources) == 4


def test_the_headline_study_is_valid():
    study = tomllib.loads((Path(__file__).parents[3] / "benchmarks" / "headline.toml").read_text())
    for entry in study["datasets"]:
        check_entry(entry, "the study")
    with open_plan(study | {"datasets": [{"sklearn": "iris"}]}) as plan:
        for model, task in product(plan.models, ("classification", "regression")):
            model.check(task)
    assert {model.folds for model in plan.models} == {3}
