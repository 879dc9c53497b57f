"""The container of saved runs: a NumPy `.npz` file of a JSON header and one array of numbers."""

from __future__ import annotations

import io
import json
import math
import os
import secrets
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from worldfork.errors import DataError

FORMAT, VERSION = "worldfork", 1
_DTYPES = {"f": np.dtype(float), "i": np.dtype(np.int64), "b": np.dtype(bool)}
_DTYPES |= {np.dtype(code).name: np.dtype(code) for code in "efbhiBHIQ"}
_TYPES = {dtype: name for name, dtype in _DTYPES.items()}
_EXACT = 2**53
_CHECKSUM = ', "checksum": '


def holds(array: Any) -> bool:
    """Whether a file can hold an array of this type."""
    return array.dtype.newbyteorder("=") in _TYPES


def _checksum(text: bytes, numbers: Any) -> int:
    """Unlike the archive's own, it is not renewed by a program that rewrites the file."""
    return zlib.crc32(numbers, zlib.crc32(text))


def write(path: str | os.PathLike[str], contents: dict[str, Any]) -> None:
    """Save JSON data with arrays in it. An earlier file stays whole until the new one is."""
    pieces, size = [np.zeros(0)], 0

    def place(value: Any) -> Any:
        nonlocal size
        array = np.asarray(value)
        if not holds(array):
            raise TypeError(f"a {type(value).__name__} cannot be saved")
        entry = {"shape": array.shape, "type": _TYPES[array.dtype.newbyteorder("=")]}
        if array.dtype.kind in "iu" and np.any(np.abs(array, dtype=float) >= _EXACT):
            return {"integers": array.ravel().tolist(), **entry}
        pieces.append(array.ravel())
        size += array.size
        return {"at": size - array.size, **entry}

    text = json.dumps({"format": FORMAT, "version": VERSION, **contents}, default=place)
    numbers = np.concatenate(pieces)
    header = f"{text[:-1]}{_CHECKSUM}{_checksum(text.encode(), numbers)}}}"
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            np.savez(file, header=np.frombuffer(header.encode(), np.uint8), numbers=numbers)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # not the draft's
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """What `write` saved, with lists in place of tuples."""

    def fetch(entry: dict[str, Any]) -> Any:
        if entry.keys() == {"at", "shape", "type"}:
            values = numbers[entry["at"] :][: math.prod(entry["shape"])]
        elif entry.keys() == {"integers", "shape", "type"}:
            values = np.array(entry["integers"], _DTYPES[entry["type"]])
        else:
            return entry
        return values.reshape(entry["shape"]).astype(_DTYPES[entry["type"]])[()]

    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive, np.errstate(all="raise"):
                numbers, header = _member(archive, "numbers"), _member(archive, "header")
                contents: dict[str, Any] = json.loads(header.tobytes(), object_hook=fetch)
            require(contents["format"] == FORMAT, "it has another format")
            version = contents["version"]
            require(type(version) is int and version >= 1, "it has no version")
            if version == VERSION and "checksum" in contents:
                text = header.tobytes().rpartition(_CHECKSUM.encode())[0] + b"}"
                intact = contents.pop("checksum") == _checksum(text, numbers)
                require(intact, "it has been changed since it was saved")
        except Exception as error:  # each layer of the container has errors of its own
            raise damaged(path, error) from None
    if version != VERSION:
        raise DataError(f"{path} has format version {version}: it needs a newer worldfork")
    return contents


def _member(archive: zipfile.ZipFile, name: str) -> Any:
    """Unlike `np.load`, it takes no more memory than the file has bytes, whatever that claims."""
    info = archive.getinfo(f"{name}.npy")
    require(info.compress_type == zipfile.ZIP_STORED, "it is compressed")
    with archive.open(info) as member:
        stream = io.BytesIO(data := b"".join(iter(lambda: member.read(1 << 24), b"")))
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    return np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape)


def require(sound: object, what: str) -> None:
    """For a reader, whose errors `load` reports as damage."""
    if not sound:
        raise ValueError(what)


def damaged(path: str | os.PathLike[str], error: Exception) -> DataError:
    cause = f"it lacks {error}" if type(error) is KeyError else error
    return DataError(f"{path} is damaged, or is no run that worldfork saved ({cause})")
