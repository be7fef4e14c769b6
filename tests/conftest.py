import os
import tempfile
from contextlib import suppress
from inspect import signature
from unittest import mock

import psutil
import pytest

# Ray reads these as it is imported. Without the first, it finds its own IP address by opening a
# socket towards a public DNS server, and then listens on that address.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# On the tests' few rows, shap runs sooner without compiling its loops.
os.environ["NUMBA_DISABLE_JIT"] = "1"


@pytest.fixture(scope="session")
def ray_cluster():
    """One node on the loopback address, with two CPUs and a GPU that exists only as a resource.

    `add_node()` starts another and returns a function that kills it.
    """
    pytest.importorskip("ray")
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # With TPUs ruled out, Ray never asks a cloud's metadata service about them.
    options = {"node_ip_address": "127.0.0.1", "resources": {"TPU": 0}}
    head = {"num_cpus": 2, "num_gpus": 1, "include_dashboard": False, "no_monitor": True}
    # A killed node refuses connections and is noticed at once. A slow one is never given up on.
    patience = {
        "health_check_initial_delay_ms": 0,
        "health_check_period_ms": 500,
        "health_check_timeout_ms": 3_600_000,
        "agent_register_timeout_ms": 3_600_000,
        "worker_register_timeout_seconds": 3600,
        "idle_worker_killing_time_threshold_ms": 3_600_000,
        "memory_monitor_refresh_ms": 0,
    }

    def processes_of(node):
        roots = [psutil.Process(each.process.pid) for (each,) in node.all_processes.values()]
        return [process for root in roots for process in (root, *root.children(recursive=True))]

    def kill(node):
        # Ray's own shutdown leaves workers and agents to notice by themselves.
        for process in processes_of(node):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        cluster.remove_node(node, allow_graceful=False)

    class Nodes:
        @property
        def address(self):
            return cluster.address

        def count_cpus(self):
            return cluster.global_state.cluster_resources()["CPU"]

        def add_node(self, **resources):
            node = cluster.add_node(wait=False, **options, **resources)
            cluster._wait_for_node(node, timeout=3600)
            return lambda: kill(node)

    with (
        tempfile.TemporaryDirectory(prefix="ray") as folder,  # Socket paths must be short.
        mock.patch.dict(os.environ, RAY_TMPDIR=folder),
    ):
        # The API server asks cloud metadata addresses where it runs, even with the dashboard and
        # usage statistics off. Nothing here needs it.
        with mock.patch.object(Node, "start_api_server"):
            has_tokens = "enable_token_auth" in signature(Cluster).parameters  # The oldest has not.
            cluster = Cluster(enable_token_auth=False) if has_tokens else Cluster()
            cluster.add_node(**options, **head, include_log_monitor=False, _system_config=patience)
        try:
            yield Nodes()
        finally:
            for node in [*cluster.worker_nodes, cluster.head_node]:
                kill(node)
            cluster.shutdown()


@pytest.fixture(scope="session")
def ray_address(ray_cluster):
    return ray_cluster.address
