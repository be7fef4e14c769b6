"""Whether a table fits in memory."""

import os
from pathlib import Path

import pyarrow as pa

# A fit holds each cell as a frame's, as a typed one, as a fold's and as a network's input.
BYTES_PER_CELL = 36
SHARE_OF_MEMORY = 0.5
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def footprint(batch: pa.Table) -> int:
    return batch.nbytes + BYTES_PER_CELL * batch.num_rows * batch.num_columns


def memory_for_a_table() -> float:
    """A share of all memory, and not of what is free, so that one command gives one model."""
    import psutil

    texts = [Path(name).read_text().strip() for name in _CONTAINER_LIMITS if Path(name).exists()]
    shared = min([psutil.virtual_memory().total, *(int(t) for t in texts if t.isdecimal())])
    limits = [shared / int(os.environ.get("LOCAL_WORLD_SIZE", 1))]
    if hasattr(psutil, "RLIMIT_AS"):
        rlimits = (
            psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)
        )
        limits += [limit for limit in rlimits if limit != psutil.RLIM_INFINITY]
    return SHARE_OF_MEMORY * min(limits)
