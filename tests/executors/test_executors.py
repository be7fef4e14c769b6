import os
import signal
import socket
import subprocess
import sys
import time
from concurrent import futures
from concurrent.futures import Future
from contextlib import suppress
from unittest import mock

import psutil
import pytest

from tabmkit.executors import first_finished, open_executor
from tabmkit.executors.local import share_gpus
from tabmkit.executors.serving import Reply


@pytest.fixture(scope="class", params=["local", "ray"])
def executor(request):
    address = request.getfixturevalue("ray_address") if request.param == "ray" else None
    with open_executor(address, n_workers=1) as opened:
        yield opened


def ends(pid):
    with suppress(psutil.NoSuchProcess):
        for _ in range(12_000):
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
            time.sleep(0.05)
        return False
    return True


class TestEveryExecutor:
    def test_a_warm_process_runs_calls_with_its_threads(self, executor):
        def whereabouts():
            print("Output is no part of the reply.")
            return os.getpid(), os.environ["OMP_NUM_THREADS"], sys.stdin.read()

        calls = [executor.submit(whereabouts).result().value for _ in range(4)]
        assert {call[1:] for call in calls} == {("1", "")}
        assert os.getpid() not in {call[0] for call in calls}
        assert len(set(calls)) < 4

    def test_no_call_sees_what_another_did_to_a_shared_value(self, executor):
        shared = executor.share([1, 2, 3])
        assert [executor.submit(list.pop, shared).result().value for _ in range(2)] == [3, 3]

    def test_an_exception_comes_back(self, executor):
        result = executor.submit(int, "seven").result()
        assert (result.status, type(result.error)) == ("error", ValueError)
        assert result.message.startswith("ValueError: invalid literal")

    def test_what_cannot_be_sent_back_is_an_error(self, executor):
        class Awkward(Exception):
            def __init__(self, one, two):
                super().__init__("awkward")

        def fail():
            raise Awkward(1, 2)

        result = executor.submit(fail).result()
        assert (result.status, result.message, result.error) == ("error", "Awkward: awkward", None)
        assert executor.submit(lambda: (each for each in [])).result().status == "error"

    def test_failures_are_results_and_the_next_call_runs(self, executor):
        def hoard():
            held = b"x" * 200_000_000
            time.sleep(3600)
            return len(held)

        futures = [
            executor.submit(lambda: os.kill(os.getpid(), signal.SIGKILL)),
            executor.submit(lambda: sum(range(10**12)), time_limit=0.2),  # It holds the GIL.
            executor.submit(hoard, memory_limit=50e6),
            executor.submit(time.sleep, 0.3, time_limit=3600, memory_limit=50e6),
        ]
        statuses = [future.result().status for future in futures]
        assert statuses == ["crashed", "timeout", "memory", "ok"]

    def test_loading_is_not_held_to_the_time_limit(self, executor, tmp_path):
        def load():
            time.sleep(1)
            (tmp_path / "loaded").touch()
            return 3600

        class SlowToLoad:
            def __reduce__(self):
                return load, ()

        assert (
            executor.submit(time.sleep, SlowToLoad(), time_limit=0.1).result().status == "timeout"
        )
        assert (tmp_path / "loaded").exists()


def test_leaving_the_block_stops_calls_and_their_children(tmp_path):
    def start_child():
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(3600)"])
        (tmp_path / str(child.pid)).touch()
        child.wait()

    with open_executor(n_workers=1) as executor:
        running, waiting = executor.submit(start_child), executor.submit(print)
        while not any(tmp_path.iterdir()):
            assert not running.done()
            time.sleep(0.02)
    assert running.result().status == "crashed"
    assert waiting.cancelled()
    assert ends(int(next(tmp_path.iterdir()).name))


def test_a_script_needs_no_main_guard_and_its_workers_die_with_it(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, time\n"
        "from tabmkit.executors import open_executor\n"
        "def pid(): return os.getpid()\n"
        "with open_executor(n_workers=1) as executor:\n"
        "    print(executor.submit(pid).result().value, flush=True)\n"
        "    executor.submit(time.sleep, 3600).result()\n"
    )
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as parent:
        worker = int(parent.stdout.readline())
        parent.kill()
    assert ends(worker)


def test_no_wait_for_a_result_is_endless(monkeypatch):
    """On Windows, Ctrl-C takes effect only between waits."""
    limits, future = [], Future()

    def wait(running, timeout, return_when):
        limits.append(timeout)
        if len(limits) == 3:
            future.set_result(None)
        return futures.wait(running, 0, return_when)

    monkeypatch.setattr("tabmkit.executors.base.wait", wait)
    assert first_finished([future, Future()]) == {future}
    assert len(limits) == 3 and max(limits) < 1


def test_local_gpus_are_dealt_out():
    assert share_gpus(["0", "1", "5"], 1) == ["0", "1", "5"]
    assert share_gpus(["0", "1", "5"], 2) == ["0,1"]
    assert share_gpus(["0", "1"], 0.5) == ["0", "1", "0", "1"]
    with pytest.raises(ValueError, match="this machine has 0"):
        share_gpus([], 0.5)


def test_gpus_are_resources_on_ray(ray_address, monkeypatch):
    with open_executor(ray_address, n_gpus=1) as executor:
        assert executor.n_slots == 1
        assert executor.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result().value == "0"
        monkeypatch.setattr("tabmkit.executors.cluster.NODE_SECONDS", 0)
        with pytest.raises(ValueError, match="No node"), pytest.warns(match="Waiting"):
            open_executor(ray_address, n_gpus=2)


def test_two_executors_on_ray_share_no_process(ray_address):
    pids = []
    for _ in range(2):
        with open_executor(ray_address) as executor:
            pids += [{executor.submit(os.getpid).result().value for _ in range(2)}]
    assert not pids[0] & pids[1]


def test_a_cluster_grows_from_a_head_without_cpus(monkeypatch):
    """A stand-in for Ray, whose autoscaler adds a node for each task that waits."""
    pytest.importorskip("ray")
    nodes, ray = [{"Alive": True, "Resources": {}}], mock.MagicMock()

    def wait(references, timeout):
        nodes.append({"Alive": True, "Resources": {"CPU": 3}})
        return references, []

    ray.configure_mock(nodes=lambda: nodes, wait=wait, get=lambda _: Reply("ok"))
    monkeypatch.setattr("tabmkit.executors.cluster.ray", ray)
    monkeypatch.setattr("tabmkit.executors.cluster.RECOUNT_SECONDS", -1)
    with pytest.warns(match="Waiting"), open_executor("127.0.0.1:1") as executor:
        assert (executor.n_slots, executor.n_wanted) == (3, 6)
        executor.submit(print).result()
        assert (executor.n_slots, executor.n_wanted) == (6, 12)
    with open_executor("127.0.0.1:1", n_workers=4) as executor:
        assert (executor.n_slots, executor.n_wanted) == (4, 4)


def test_an_address_where_nothing_answers_is_refused():
    pytest.importorskip("ray")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="No Ray cluster answers"):
            open_executor(f"127.0.0.1:{unused.getsockname()[1]}")
