import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from functools import partial
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

import tabmkit
from tabmkit.optional_torch import require_torch

ROOT = Path(__file__).parents[1]
CPU = ROOT / "packaging" / "tabmkit-cpu"
INSTALLED = Path(pytest.__file__).parents[1]
FULL, LIGHT = (tomllib.loads((each / "pyproject.toml").read_text("utf-8")) for each in (ROOT, CPU))
PROJECT = FULL["project"]
EXTRAS = [
    requirement
    for group in PROJECT["optional-dependencies"].values()
    for requirement in group
    if not requirement.startswith("tabmkit[")
]
INSTALL_LINE = "needs PyTorch. Install it with: pip install torch"


def pins(name):
    text = (ROOT / "requirements" / name).read_text("utf-8")
    return dict(re.findall(r"^([\w-]+)==(\S+)", text, re.MULTILINE))


def files(folder):
    paths = (
        path
        for path in folder.rglob("*")
        if "__pycache__" not in path.parts and not path.match("_core.*")
    )
    return {path.relative_to(folder) for path in paths if path.is_file()}


def install(source, folder, **environment):
    pip, offline = [sys.executable, "-m", "pip", "--quiet"], ["--no-deps", "--no-index"]
    scripts = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]  # CMake and Ninja
    subprocess.run(
        [*pip, "install", *offline, "--no-build-isolation", "--target", folder, source],
        check=True,
        env=os.environ | {"PATH": scripts} | environment,
    )
    return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """tabmkit-cpu, built from its source archive, beside every installed package but PyTorch."""
    archives, site = tmp_path_factory.mktemp("archives"), tmp_path_factory.mktemp("site")
    build = "import sys; from scikit_build_core.build import build_sdist; build_sdist(sys.argv[1])"
    subprocess.run([sys.executable, "-c", build, archives], cwd=CPU, check=True)
    install(*archives.iterdir(), site)
    for package in INSTALLED.iterdir():
        if not package.name.startswith(("torch", "tabmkit")) and not (site / package.name).exists():
            (site / package.name).symlink_to(package)
    return site


def run_from(paths, folder, *arguments):
    """Without `site.py`, so that an editable installation cannot take the wheel's place."""
    return subprocess.check_output(
        [sys.executable, "-S", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))},
        text=True,
    )


def test_the_light_distribution_holds_every_file_the_core_and_the_licence(site):
    assert files(site / "tabmkit") == files(ROOT / "src" / "tabmkit")
    assert list(site.glob("tabmkit/backends/native/_core.*"))
    assert list(site.glob("tabmkit_cpu-*.dist-info/licenses/LICENSE"))


def test_build_files_stay_out_of_the_light_archive_and_wheel(tmp_path):
    ignored = [line for line in (ROOT / ".gitignore").read_text().split() if line[0] != "/"]
    assert set(ignored) <= set(LIGHT["tool"]["scikit-build"]["sdist"]["exclude"])
    kept = ["CMakeLists.txt", "LICENSE", "csrc/core.cpp", "src/tabmkit/__init__.py"]
    for name in (*kept, "csrc/build/core.o", "src/tabmkit/native/_core.abi3.so"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    light = shutil.copytree(CPU, tmp_path / "packaging" / "tabmkit-cpu")
    build = (
        "from scikit_build_core.build import build_sdist, build_wheel\n"
        "build_sdist('../../dist')\n"
        "build_wheel('../../dist', {'wheel.cmake': 'false', 'wheel.py-api': 'py3'})"
    )
    subprocess.run([sys.executable, "-c", build], cwd=light, check=True)
    for archive, kind in (("*.tar.gz", "gztar"), ("*.whl", "zip")):
        shutil.unpack_archive(*(tmp_path / "dist").glob(archive), tmp_path / kind, kind)
        assert list((tmp_path / kind).rglob("tabmkit/__init__.py"))
        assert not [path for path in (tmp_path / kind).rglob("*") if path.suffix in (".o", ".so")]


def test_both_distributions_together_are_noticed(tmp_path):
    (tmp_path / "tabmkit").mkdir()
    for name in ("__init__.py", "_version.py"):
        shutil.copy(ROOT / "src" / "tabmkit" / name, tmp_path / "tabmkit")
    script = "import sys; sys.stderr = sys.stdout; import tabmkit"
    for name, is_told in (("tabmkit_cpu", False), ("tabmkit", True)):
        (tmp_path / f"{name}-1.0.dist-info").mkdir()
        assert ("both installed" in run_from([tmp_path], tmp_path, "-c", script)) == is_told


def test_an_intel_mac_is_not_offered_pytorch(monkeypatch):
    [torch] = (each for each in map(Requirement, PROJECT["dependencies"]) if each.name == "torch")
    systems = [("darwin", "x86_64"), ("darwin", "arm64"), ("linux", "x86_64"), ("win32", "AMD64")]
    needs = [torch.marker.evaluate({"sys_platform": s, "platform_machine": m}) for s, m in systems]
    assert needs == [False, True, True, True]
    monkeypatch.setattr("tabmkit.optional_torch.has_torch", lambda: False)
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    with pytest.raises(ModuleNotFoundError, match="no current release for Intel Macs"):
        require_torch("A GPU")


def test_the_two_distributions_differ_only_in_pytorch():
    expected = json.loads(json.dumps(PROJECT).replace("tabmkit[", "tabmkit-cpu["))
    [torch] = (each for each in expected["dependencies"] if each.startswith("torch"))
    expected["dependencies"].remove(torch)
    expected["optional-dependencies"]["study"].append(torch)
    expected |= {"name": "tabmkit-cpu", expected.pop("dynamic")[0]: tabmkit.__version__}
    assert LIGHT["project"] == expected
    assert LIGHT["build-system"] == FULL["build-system"]
    assert len({each["tool"]["scikit-build"]["wheel"]["py-api"] for each in (FULL, LIGHT)}) == 1


def test_without_a_compiler_it_installs_and_a_fit_says_what_is_missing(tmp_path):
    bare = install(ROOT, tmp_path / "site", CXX="no-such-compiler")
    assert files(bare / "tabmkit") == files(ROOT / "src" / "tabmkit")
    assert list(bare.glob("tabmkit-*.dist-info/licenses/LICENSE"))
    script = (
        "import sys, numpy, tabmkit; sys.stderr = sys.stdout; x = numpy.arange(50.0)\n"
        "print(tabmkit.TabMRegressor(max_epochs=1).fit(x[:, None], x**2).fit_report_['step'])"
    )
    output = run_from([bare, INSTALLED], tmp_path, "-c", script)
    assert output.count("installed without a C++17 compiler") == 1
    assert output.split()[-1] == "plain"


def test_the_command_runs_the_main_job_outside_the_checkout_and_without_pytorch(site, tmp_path):
    run = partial(run_from, [site], tmp_path)
    origin = run("-c", "from tabmkit.backends.native.core import core; print(core.__file__)")
    assert Path(origin.strip()).is_relative_to(site)
    rows = (f"{x},{'ab'[x % 2]},{'high' if x > 50 else 'low'}\n" for x in range(100))
    (tmp_path / "table.csv").write_text("".join(["x,letter,y\n", *rows]))
    command = site / "bin" / "tabmkit"
    small = ["--set=k=2", "--set=d_block=32", "--set=max_epochs=20", "--set=batch_size=16"]
    run(command, "fit", "table.csv", "--target", "y", "-o", "model.tabm", "--set=n_bags=1", *small)
    lines = run(command, "predict", "model.tabm", "table.csv").splitlines()
    assert len(lines) == 101
    assert [lines[row].split(",")[0] for row in (10, 90)] == ["low", "high"]
    assert "accuracy" in run(command, "evaluate", "model.tabm", "table.csv")


def test_without_pytorch_a_call_works_or_gives_the_line_that_installs_it(site, tmp_path):
    run_from([site], tmp_path, Path(__file__).with_name("without_torch.py"))
    outcomes = json.loads((tmp_path / "outcomes.json").read_text())
    assert {name: error for name, error in outcomes["work"].items() if error} == {}
    assert {n: error for n, error in outcomes["need"].items() if INSTALL_LINE not in error} == {}


def test_every_dependency_is_pinned_within_its_range():
    for declared, pinned in [
        (PROJECT["dependencies"], pins("run.txt")),
        (EXTRAS, pins("run.txt") | pins("test.txt")),
    ]:
        for requirement in map(Requirement, declared):
            version = pinned.get(canonicalize_name(requirement.name))
            assert version, f"Pin {requirement} in requirements/."
            assert version in requirement.specifier


def test_the_oldest_requirements_are_the_lower_bounds():
    declared = [*FULL["build-system"]["requires"], *PROJECT["dependencies"], *EXTRAS]
    bounds = {
        each.name: Version(*(s.version for s in each.specifier))
        for each in map(Requirement, declared)
    }
    assert {name: Version(version) for name, version in pins("oldest.txt").items()} == bounds


def test_no_pattern_is_possessive_or_atomic():
    """Python matches them wrongly in early 3.11 releases, such as the 3.11.2 of Debian 12."""
    unsafe = re.compile(r"(?:[\])}.]|\\[sdwSDW])[*+?]\+|\d,?\}\+|\(\?>")
    sources = (ROOT / "src").rglob("*.py")
    assert [path.name for path in sources if unsafe.search(path.read_text("utf-8"))] == []
