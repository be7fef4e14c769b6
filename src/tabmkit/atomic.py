"""Write a file so that a failure leaves whatever was there before."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TEMPORARY_FILE = "a temporary file (TMPDIR names their folder)"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DiskFull(OSError):
    """Its `strerror` names the file and the remedy."""


@contextmanager
def full_disk_explained(name: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, DiskFull) or error.errno not in _NO_ROOM:
            raise
        message = f"Cannot write {name}: {os.strerror(error.errno)}. Make room, or use another disk"
        raise DiskFull(error.errno, message) from error


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it into place if the block succeeds."""
    given = Path(path).expanduser()
    if given.is_dir():
        raise IsADirectoryError(f"{given} is a folder. Give the name of a file to write.")
    if given.exists() and not given.is_file():
        with full_disk_explained(given):
            yield given  # A pipe or a device, such as /dev/null, must not be replaced.
        return
    final = given.resolve()
    if not final.parent.is_dir():
        raise FileNotFoundError(f"The folder {given.parent} does not exist. Create it first.")
    if os.name == "nt" and final.exists():
        with _lock_explained(given):
            final.open("rb+").close()  # Now, and not after the work is done.
    temporary = final.with_name(f".{os.urandom(6).hex()}.partial{final.suffix}")
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise type(error)(f"Cannot write {given}: {error.strerror}.") from error
    try:
        with full_disk_explained(given):
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())  # Or a power cut could leave the new name on an empty file.
        if final.exists():
            shutil.copymode(final, temporary)
        with _lock_explained(given):
            temporary.replace(final)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """As UTF-8, with its line ends as they are."""
    with atomic_path(path) as temporary:
        temporary.write_bytes(text.encode(errors="backslashreplace"))


@contextmanager
def _lock_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise PermissionError(
            f"Cannot replace {path}: it is protected, or open in another program such as Excel. "
            "Close it, or write to another name."
        ) from error
