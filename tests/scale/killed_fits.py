"""Fits each case in three processes that get SIGKILL in turn, and leaves the checkpoints."""

import os
import signal
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

from tabmkit import TabMClassifier
from tabmkit.fitting import plan
from tabmkit.tables import sampling
from tabmkit.training import checkpoint, disk_rows, loop

SETTINGS = {"k": 2, "d_block": 16, "batch_size": 32, "max_epochs": 5, "n_bags": 1, "n_jobs": 1}
CASES = {
    "bag": {"n_bags": 2},
    "paper": {"preset": "paper", "patience": 1},
    "plain": {},
    "best": {"preset": "best", "max_epochs": 2},
    "stream": {},
}


def write_table(path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 3)), columns=[*"abc"])
    table.assign(d=rng.choice([*"xyz"], 300), y=table.a + table.b > 0).to_parquet(path)


def fit(case, table, set_value, set_variable, **more):
    set_variable("TABMKIT_STEP", case if case == "plain" else "auto")
    set_value(plan, "BEST_NETWORKS", (8, 8))
    set_value(sampling, "MOST_ROWS", 100)
    set_value(disk_rows, "CHUNK_BYTES", 2000)
    model = TabMClassifier(random_state=0, device="cpu", **SETTINGS | CASES[case] | more)
    return model.fit_files(table, "y", stream=case == "stream")


def die_in_step(number):
    update, calls = loop.Trainer._take_steps, count(1)

    def update_or_die(*arguments):
        n_steps = update(*arguments)
        if next(calls) == number:
            os.kill(os.getpid(), signal.SIGKILL)
        return n_steps

    loop.Trainer._take_steps = update_or_die


def die_in_write(number):
    write, calls = np.savez, count(1)

    def write_or_die(file, **arrays):
        write(file, **arrays)
        if next(calls) == number:
            file.truncate(file.tell() // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    np.savez = write_or_die


def main(folder):
    checkpoint.Checkpoint.save_if_due = checkpoint.Checkpoint.save
    loop.MOST_STEPS_AT_ONCE = 1
    for case in CASES:
        # The 9th step follows an epoch of 8; the others fall within epochs and later networks.
        for kill, number in ((die_in_step, 9), (die_in_write, 4), (die_in_step, 5)):
            if not (child := os.fork()):
                kill(number)
                table, kept = folder / "table.parquet", folder / case
                fit(case, table, setattr, os.environ.__setitem__, checkpoint_dir=kept)
                os._exit(0)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL, case


if __name__ == "__main__":
    main(Path(sys.argv[1]))
