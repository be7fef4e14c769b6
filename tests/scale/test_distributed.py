import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tabmkit import load

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback device")

SCRIPT = Path(__file__).with_name("distributed_fits.py")
TEAM = runpy.run_path(str(SCRIPT))
X = TEAM["X"]
LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("distributed")
    pd.DataFrame(X).add_prefix("x").assign(y=TEAM["Y"]).to_csv(folder / "table.csv", index=False)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"]
    subprocess.run([*torchrun, *address, SCRIPT, folder], env=LOOPBACK, check=True)
    return folder


def predictions(folder, case):
    """Having checked that both processes end with the same model."""
    first, second = (load(folder / f"{case} {rank}").predict_members(X) for rank in (0, 1))
    assert_array_equal(first, second)
    return first


@pytest.mark.parametrize("case", TEAM["CASES"])
def test_two_processes_train_the_model_of_one(folder, case):
    alone, report = TEAM["fit"](**TEAM["CASES"][case]), load(folder / f"{case} 0").fit_report_
    assert (report["n_processes"], report["step"]) == (2, "plain")
    assert_allclose(predictions(folder, case), alone.predict_members(X), atol=2e-4)
    assert report["validation_score"] == pytest.approx(alone.fit_report_["validation_score"], 1e-3)


def test_processes_agree_on_the_clock_and_on_a_drawn_seed(folder):
    assert len(predictions(folder, "timed")) == len(X)
    assert load(folder / "timed 1").fit_report_["stopped_by"] == "time_limit"


def test_a_process_group_resumes_from_a_folder_that_only_its_first_process_sees(folder):
    assert load(folder / "begun 1").fit_report_["n_steps"] == 1
    assert_array_equal(predictions(folder, "resumed"), predictions(folder, "unbroken"))
    assert not (folder / "kept 1").exists()


def test_processes_that_make_different_fits_are_all_told(folder):
    for rank in (0, 1):
        assert "other settings (k=3, not 2)" in (folder / f"refusal {rank}").read_text()


def test_the_command_streams_and_saves_once(folder):
    report = load(folder / "command 0").fit_report_
    assert (report["n_processes"], report["streamed"]) == (2, True)
    assert not (folder / "command 1").exists()


@pytest.mark.parametrize("how", ["SIGKILL", "SIGSTOP"])
def test_a_worker_that_dies_or_freezes_gives_an_error(how):
    launch = {
        "RANK": "0",
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": free_port(),
    }
    variables = LOOPBACK | launch | {"TABMKIT_WORKER_TIMEOUT": "3600"}
    survivor = subprocess.run(
        [sys.executable, SCRIPT, how], env=variables, capture_output=True, text=True
    )
    assert "ConnectionError: Another process of this fit has died" in survivor.stderr
    assert "_compute_together" in survivor.stderr
