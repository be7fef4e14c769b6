"""Whatever Python hands the core, the worst that happens is a Python error."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tabmkit.backends.native.core import NativeLayout, NativeNetwork, choose_isa, core


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize(
    "array, value",
    [("orders", -1), ("orders", 300), ("codes", -2), ("codes", 70), ("target", -1), ("target", 3)],
)
def test_an_index_out_of_range_is_an_error(array, value, n_threads, case):
    bad = case(d_block=128, batch_size=300)
    arrays = {"orders": bad.orders, "codes": bad.rows.categorical, "target": bad.rows.target}
    step = bad.native(n_threads=n_threads)
    arrays[array].flat[-1] = value  # after any check that construction could make
    with pytest.raises(IndexError, match="out of range"):
        step.train(bad.orders, 0, 0, [1], 1)


def test_arrays_of_the_wrong_shape_or_type_are_refused(case):
    good = case()
    step, rows = good.native(), good.rows
    for changes in (
        {"numeric": rows.numeric[:, :4].copy()},
        {"categorical": rows.categorical[:-1]},
        {"target": rows.target[:-1]},
        {"target": np.zeros((300, 3), np.float32)},
        {"weight": np.ones(299, np.float32)},
    ):
        with pytest.raises(ValueError):
            good.native(rows=rows._replace(**changes))
    with pytest.raises(TypeError):
        good.native(rows=rows._replace(numeric=rows.numeric.astype(np.float64)))
    with pytest.raises(ValueError, match="Dropout"):
        good.native(settings=replace(good.config, dropout=1.0))
    with pytest.raises(ValueError, match="cannot run"):
        good.native("avx1024")
    with pytest.raises(ValueError, match="layout's size"):
        NativeNetwork(step.layout, step.values[1:], "baseline")
    with pytest.raises(ValueError, match="network's shape"):
        step.network.predict(rows.numeric, rows.categorical[:, 1:])
    with pytest.raises(ValueError, match="one for each member"):
        step.train(good.orders[:2], 0, 0, [1], 1)
    with pytest.raises(IndexError, match="more rates than batches"):
        step.train(good.orders, 290, 0, [1, 1], np.inf)
    with pytest.raises(ValueError, match="edges"):
        embedding = replace(good.spec.embedding, edges=good.spec.embedding.edges[1:])
        NativeLayout(replace(good.spec, embedding=embedding))


def test_values_that_are_not_finite_reach_the_outputs_and_no_other_row(case, isa):
    odd = case(d_block=80)
    numeric, codes = odd.rows.numeric.copy(), odd.rows.categorical
    network = odd.native(isa).network
    expected = network.predict(numeric, codes)
    numeric[:2, 1] = np.nan, np.inf
    outputs = network.predict(numeric, codes)
    assert not np.isfinite(outputs[:2]).any()
    assert_array_equal(outputs[2:], expected[2:])


def layout(k, width):
    block = core.BlockShape(width, False, False, True, True)
    return core.Layout(k, width, core.EmbeddingKind.none, 1, [], [], [block], 1)


def test_sizes_beyond_any_memory_are_errors():
    with pytest.raises(MemoryError):
        layout(2**31 - 1, 2**31 - 1)
    for k, width in ((0, 1), (1, 0), (-1, 4), (2**40, 4)):
        with pytest.raises(ValueError):
            layout(k, width)


@pytest.mark.allocation
def test_a_failed_allocation_is_a_memory_error_and_leaves_the_step_usable(case, request):
    resource = pytest.importorskip("resource")
    if "IS_FRESH_PROCESS" not in os.environ:  # Memory that earlier tests freed escapes the limit.
        options = ["-q", "-p", "no:cacheprovider", f"--confcutdir={request.path.parent}"]
        command = [sys.executable, "-m", "pytest", *options, f"{request.path}::{request.node.name}"]
        subprocess.run(command, env=os.environ | {"IS_FRESH_PROCESS": "1"}, check=True)
        return
    wide = case(k=1, d_block=512, n_blocks=1, n_numeric=300, d_embedding=64, embedding="cosine")
    step, before = wide.native(), resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (1, before[1]))  # The first step needs 100 MB.
    try:
        with pytest.raises(MemoryError):
            step.trainer.compute_gradients(wide.orders, 0)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert step.train(wide.orders, 0, 0, [1], 1) == wide.native().train(wide.orders, 0, 0, [1], 1)


def train_for_hours(case, pool):
    step = case.native(pool=pool)
    orders = np.zeros((1, 10**7), np.int32)
    return step.train(orders, 0, 0, [0] * (10**7 // case.batch_size), np.inf)


@pytest.mark.parametrize("n_threads", [1, 3])
def test_ctrl_c_ends_a_call_even_within_one_step(n_threads, case):
    endless = case(d_block=512, cardinalities=(), share_batches=True, batch_size=10**7, k=8)
    step = endless.native(n_threads=n_threads)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored in the background
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
            step.trainer.compute_gradients(np.zeros((1, 10**7), np.int32), 0)
    finally:
        signal.signal(signal.SIGINT, before)


def test_networks_share_a_pool_and_stop_when_it_is_interrupted(case):
    shared, pool = case(d_block=128, batch_size=64, share_batches=True), core.ThreadPool(4)

    def train(pool):
        return shared.native(pool=pool).train(shared.orders, 0, 0, [1] * 5, np.inf)

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(train, [pool] * 3)) == [train(core.ThreadPool(1))] * 3
        futures = [threads.submit(train_for_hours, shared, pool) for _ in range(3)]
        pool.interrupt()
    assert {type(future.exception()) for future in futures} == {KeyboardInterrupt}


@pytest.mark.parametrize(
    "highest, is_amd, cap, precision, expected",
    [
        (4, True, "", "auto", "avx512-bf16"),
        (4, True, "", "float32", "avx512"),
        (4, False, "", "auto", "avx512"),
        (4, False, "", "bfloat16", "avx512-bf16"),
        (4, True, "avx2", "auto", "avx2"),
        (2, True, "avx512", "auto", "avx2"),
        (2, True, "", "bfloat16", None),
        (1, False, "", "auto", "baseline"),
    ],
)
def test_the_instruction_set_follows_the_processor_and_its_cap(
    highest, is_amd, cap, precision, expected, monkeypatch
):
    supported = ["baseline", "avx2", "avx512", "avx512-bf16"][:highest]
    monkeypatch.setattr(core, "instruction_sets", lambda: supported)
    monkeypatch.setattr(core, "is_amd", lambda: is_amd)
    monkeypatch.setenv("TABMKIT_ISA", cap)
    assert choose_isa(precision) == expected
    monkeypatch.setenv("TABMKIT_ISA", "sse9")
    with pytest.raises(ValueError, match="baseline, avx2"):
        choose_isa()
