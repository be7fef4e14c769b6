"""Where a table comes from: a path, standard input or an open file, compressed or not."""

import codecs
import io
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from tabmkit.atomic import TEMPORARY_FILE, DiskFull, full_disk_explained

COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
FORMAT_OF_SUFFIX = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".feather": "feather",
    ".arrow": "feather",
    ".arrows": "feather",
    ".ipc": "feather",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".xls": "xlsx",
    ".ods": "xlsx",
    ".arff": "arff",
}
# Standard input has no name to tell its format by.
_SUFFIX_OF_START = {
    b"PAR1\x15": ".parquet",
    b"ARROW1\x00": ".feather",
    b"\xff\xff\xff\xff": ".arrows",
    b"PK\x03\x04": ".zip",
    b"\x1f\x8b": ".gz",
    b"BZh91AY": ".bz2",
    b"\xfd7zXZ": ".xz",
    b"\x28\xb5\x2f\xfd": ".zst",
}
_SUFFIX_OF_TEXT = {rb'\{\s*"': ".jsonl", rb"(?i)(?:%[^\r\n]*[\r\n]\s*)*@relation\s": ".arff"}


@dataclass(frozen=True)
class Source:
    """An uncompressed file on disk, which can be read more than once."""

    path: Path
    label: str  # what messages call it
    format: str
    encoding: str

    def text(self) -> IO[str]:
        return self.path.open(encoding=self.encoding, newline="")


@contextmanager
def open_source(source: Any, encoding: str | None) -> Iterator[Source]:
    with ExitStack() as stack:

        def spooled(stream: IO[bytes]) -> Path:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "table"
            with full_disk_explained(TEMPORARY_FILE), path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
            return path

        if isinstance(source, str) and source == "-":
            name, label, path = "", "Standard input", spooled(sys.stdin.buffer)
        elif hasattr(source, "read"):
            if isinstance(source, io.TextIOBase):
                source, encoding = io.BytesIO(source.read().encode()), None
            name = str(getattr(source, "name", ""))
            label, path = name or "The file", spooled(source)
        else:
            path = _existing(source)
            name, label = path.name, str(source)
            if not path.is_file():  # a pipe, as in <(command)
                path = spooled(stack.enter_context(path.open("rb")))
        suffix = _suffix(path, name)
        if suffix in (*COMPRESSORS, ".zst", ".zip"):
            with damage_explained(label, "compressed"):
                stream, name = _unpacked(path, suffix, name, label)
                path = spooled(stack.enter_context(stream)) if stream else path
            suffix = _suffix(path, name) if stream else ".xlsx"
        if not path.stat().st_size:
            raise ValueError(f"{label} is empty. A table needs a header and rows.")
        try:
            yield Source(path, label, FORMAT_OF_SUFFIX.get(suffix, "csv"), _codec(encoding))
        except UnicodeError:
            raise ValueError(
                f"{label} is not {encoding or 'UTF-8'} text. Name its encoding with "
                "--encoding or read_table(encoding=...): Windows writes cp1252 or utf-16."
            ) from None


class DamagedFile(ValueError):
    pass


@contextmanager
def damage_explained(label: str, kind: str) -> Iterator[None]:
    """Each library has its own exceptions for a broken file; a user needs one sentence."""
    try:
        yield
    except (MemoryError, PermissionError, DiskFull, DamagedFile):
        raise
    except Exception as error:
        detail = (str(error) or type(error).__name__).splitlines()[0].rstrip(".")
        raise DamagedFile(
            f"{label} is not a readable {kind} file ({detail}). Check that it is complete and "
            "has the right extension."
        ) from error


def _existing(source: Any) -> Path:
    path = Path(source).expanduser()
    if not path.exists() or source == "":
        raise FileNotFoundError(f"{source or repr(source)} does not exist. Check the path.")
    return path


def _codec(encoding: str | None) -> str:
    try:
        name = codecs.lookup(encoding or "utf-8").name
        "".encode(name)
    except LookupError:
        raise ValueError(
            f"The encoding {encoding!r} is unknown. Try --encoding utf-8, cp1252 or utf-16."
        ) from None
    return "utf-8-sig" if name == "utf-8" else name


def _suffix(path: Path, name: str) -> str:
    with path.open("rb") as file:
        start = file.read(65_536)
    by_content = (suffix for magic, suffix in _SUFFIX_OF_START.items() if start.startswith(magic))
    by_name = Path(name).suffix.lower()
    text = start.removeprefix(codecs.BOM_UTF8).lstrip()
    by_text = (suffix for pattern, suffix in _SUFFIX_OF_TEXT.items() if re.match(pattern, text))
    return next(by_content, None) or next(by_text, by_name)


def _unpacked(path: Path, suffix: str, name: str, label: str) -> tuple[IO[bytes] | None, str]:
    """The stream inside and its name; no stream for a workbook, which is a zip file too."""
    if suffix in COMPRESSORS:
        return import_module(COMPRESSORS[suffix]).open(path, "rb"), Path(name).stem
    if suffix == ".zst":
        import pyarrow as pa

        return pa.input_stream(str(path), compression="zstd"), Path(name).stem
    import zipfile

    with zipfile.ZipFile(path) as archive:
        members = [each for each in archive.namelist() if not each.endswith("/")]
        if {"[Content_Types].xml", "content.xml"} & set(members):
            return None, name
        members = [each for each in members if not each.startswith("__MACOSX/")]
        if len(members) != 1:
            raise DamagedFile(f"{label} holds {len(members)} files. Unpack it and name one.")
        return archive.open(members[0]), members[0]
