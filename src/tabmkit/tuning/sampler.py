"""Optuna's TPE, seeded for each trial. `tune` and a study's searches both ask it for trials."""

from collections.abc import Iterator
from contextlib import contextmanager

from tabmkit.extras import importing_extra

with importing_extra("Tuning needs Optuna", "optuna"):
    import optuna


def ask(study: optuna.Study, seed: int, n_random: int) -> optuna.Trial:
    """The next trial: at random until `n_random` have finished, and then by TPE.

    It depends on `seed` and the earlier trials alone, so a resumed search repeats an unbroken one.
    It keeps away from the trials that are still running.
    """
    study.sampler = optuna.samplers.TPESampler(
        seed=seed, n_startup_trials=n_random, constant_liar=True
    )
    return study.ask()


def new_study() -> optuna.Study:
    """In memory, and without a line in the log."""
    with quiet_optuna():
        return optuna.create_study()


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
