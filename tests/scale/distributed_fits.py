"""What each process of a process group runs. Results go to files named by the case and the rank."""

import os
import signal
import sys
from datetime import timedelta
from itertools import count
from pathlib import Path

import torch
from sklearn.datasets import make_classification
from torch.distributed import distributed_c10d

from tabmkit import TabMClassifier
from tabmkit.backends.torch.step import TorchStep
from tabmkit.cli import main as command

# 129 training rows leave a last batch of one, which only one process gets.
X, Y = make_classification(161, 6, random_state=0)
SETTINGS = {"k": 3, "d_block": 16, "batch_size": 32, "max_epochs": 3, "n_bags": 1, "dropout": 0.0}
SETTINGS |= {"device": "cpu", "precision": "float32", "n_jobs": 1, "random_state": 0}
CASES = {
    "own batches": {"class_weight": {0: 3}},
    "shared batches": {"preset": "paper"},
    "bag": {"n_bags": 2},
}


def fit(**settings):
    return TabMClassifier(**SETTINGS | settings).fit(X, Y)


def before_step(number, act):
    update, calls = TorchStep.update, count(1)

    def act_and_update(*arguments):
        if next(calls) == number:
            act()
        return update(*arguments)

    TorchStep.update = act_and_update


def lose_patience():
    """Only in the step where the other process freezes, so that a slow start cannot time out."""
    backend = distributed_c10d._get_default_group()._get_backend(torch.device("cpu"))
    assert backend.options._timeout.total_seconds() == float(os.environ["TABMKIT_WORKER_TIMEOUT"])
    distributed_c10d._set_pg_timeout(timedelta(seconds=0.5))


def together(folder, rank):
    more = {
        "timed": {"preset": "best", "time_limit": 1.5, "random_state": None},
        "unbroken": {"dropout": 0.2},
        "begun": {"dropout": 0.2, "checkpoint_dir": folder / f"kept {rank}", "time_limit": 1e-9},
        "resumed": {"dropout": 0.2, "checkpoint_dir": folder / f"kept {rank}"},
    }
    for case, settings in (CASES | more).items():
        fit(**settings).save(folder / f"{case} {rank}")
    try:
        fit(k=2 + rank)
    except ValueError as error:
        (folder / f"refusal {rank}").write_text(str(error))
    assert not torch.distributed.is_initialized()
    options = ["--target=y", "--stream", "--set=max_epochs=1", "--set=k=2", "--set=n_bags=1"]
    command(["fit", str(folder / "table.csv"), "-o", str(folder / f"command {rank}"), *options])


def with_a_loss(how):
    """Without torchrun, which would end the survivor itself."""
    if not (child := os.fork()):
        os.environ["RANK"] = "1"
        before_step(4, lambda: os.kill(os.getpid(), how))
        fit()
    if how == signal.SIGSTOP:
        before_step(4, lose_patience)
    try:
        fit()
    finally:
        os.kill(child, signal.SIGKILL)


if __name__ == "__main__":
    if sys.argv[1].startswith("SIG"):
        with_a_loss(getattr(signal, sys.argv[1]))
    else:
        together(Path(sys.argv[1]), int(os.environ["RANK"]))
