"""The model file's container: safetensors with a JSON description. See docs/model-file.md."""

import json
import zlib
from os import PathLike
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from tabmkit._version import __version__
from tabmkit.atomic import atomic_path
from tabmkit.runtime.consistency import check_model
from tabmkit.runtime.layout import Tensors, pack_model, unpack_model
from tabmkit.runtime.migration import migrate
from tabmkit.runtime.model import Model

FORMAT = "tabmkit"
FORMAT_VERSION = 3


def write_model(model: Model, path: str | PathLike[str]) -> None:
    description, tensors = pack_model(model)
    # safetensors copies an array's buffer as it lies, which would scramble a transposed one.
    tensors = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    text = json.dumps(description, allow_nan=False)
    header = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "written_by": f"tabmkit {__version__}",
        "model": text,
        "crc32": _checksum(text, tensors),
    }
    with atomic_path(path) as temporary:
        temporary.write_bytes(save(tensors, header))


def read_model(path: str | PathLike[str]) -> Model:
    header, tensors = _read_container(Path(path).expanduser())
    if header.get("crc32") != _checksum(header.get("model", ""), tensors):
        raise _damaged(path, "its checksum does not match its contents")
    try:
        description = json.loads(header["model"])
        is_old = int(header["format_version"]) < FORMAT_VERSION
        model = (migrate if is_old else unpack_model)(description, tensors)
        check_model(model)
    except KeyError as error:
        raise _damaged(path, f"{error} is missing") from error
    except (ValueError, TypeError, IndexError, AttributeError, OverflowError) as error:
        raise _damaged(path, str(error).rstrip(".")) from error
    return model


def _read_container(path: Path) -> tuple[dict[str, str], Tensors]:
    with path.open("rb") as file:
        start = file.read(10)
    try:
        with safe_open(path, framework="numpy") as file:
            header = file.metadata() or {}
            _check_format(path, header)
            names = file.keys()
            return header, {name: file.get_tensor(name) for name in names}
    except (SafetensorError, TypeError) as error:
        # After its 8-byte length, a safetensors header is a JSON object.
        if b'{"'.startswith(start[8:]):
            raise _damaged(path, "it is truncated or its header is unreadable") from error
        raise _foreign(path) from error


def _check_format(path: Path, header: dict[str, str]) -> None:
    if header.get("format") != FORMAT:
        raise _foreign(path)
    version = header.get("format_version", "")
    if not version.isdecimal() or int(version) < 1:
        raise _damaged(path, f"its format version is {version!r}")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than the version "
            f"{FORMAT_VERSION} that tabmkit {__version__} reads. Upgrade tabmkit."
        )


def _checksum(text: str, tensors: Tensors) -> str:
    checksum = zlib.crc32(text.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].data, checksum)
    return f"{checksum:08x}"


def _foreign(path: Path) -> ValueError:
    return ValueError(
        f"{path} is not a tabmkit model file. Pass a file written by `save` or `tabmkit fit`."
    )


def _damaged(path: str | PathLike[str], cause: str) -> ValueError:
    return ValueError(f"The model file {path} is damaged: {cause}. Copy or save it again.")
