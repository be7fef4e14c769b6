"""How many threads a fit may use."""

import os
import sys

from joblib import cpu_count


def count_threads(n_jobs: int | None) -> int:
    """Never more than the process's affinity and its container's quota allow.

    As in scikit-learn, -1 is every core and -2 all but one. None is the physical cores, or fewer
    if OpenMP or PyTorch has been limited, as joblib does in its workers.
    """
    if n_jobs is not None:
        return min(int(n_jobs), cpu_count()) if n_jobs > 0 else max(1, cpu_count() + 1 + n_jobs)
    limits = [cpu_count(), cpu_count(only_physical_cores=True)]
    if (variable := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]).isdecimal():
        limits.append(int(variable))
    if torch := sys.modules.get("torch"):
        limits.append(torch.get_num_threads())
    return max(1, min(limits))
