"""Write a file so that a failure leaves whatever was there before."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it into place if the block succeeds."""
    given = Path(path).expanduser()
    if given.is_dir():
        raise IsADirectoryError(f"{given} is a folder. Give the name of a file to write.")
    if given.exists() and not given.is_file():
        yield given  # A pipe or a device, such as /dev/null, must not be replaced.
        return
    final = given.resolve()
    if not final.parent.is_dir():
        raise FileNotFoundError(f"The folder {given.parent} does not exist. Create it first.")
    temporary = final.with_name(f".{os.urandom(6).hex()}.partial{final.suffix}")
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise type(error)(f"Cannot write {given}: {error.strerror}.") from error
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())  # Or a power cut could leave the new name on an empty file.
        if final.exists():
            shutil.copymode(final, temporary)
        temporary.replace(final)
    finally:
        temporary.unlink(missing_ok=True)
