"""The container of saved runs: a NumPy `.npz` file of a JSON header and one array of numbers."""

from __future__ import annotations

import json
import os
import secrets
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from worldfork.errors import DataError

FORMAT, VERSION = "worldfork", 1
_DTYPES = {"f": np.float64, "i": np.int64, "b": np.bool_}


def write(path: str | os.PathLike[str], contents: dict[str, Any]) -> None:
    """Save JSON data with arrays in it. An earlier file stays whole until the new one is."""
    pieces, size = [np.zeros(0)], 0

    def place(value: Any) -> Any:
        nonlocal size
        array = np.asarray(value)
        if array.dtype.kind not in _DTYPES:
            raise TypeError(f"a {type(value).__name__} cannot be saved")
        pieces.append(array.ravel())
        size += array.size
        return {"at": size - array.size, "shape": array.shape, "type": array.dtype.kind}

    header = json.dumps({"format": FORMAT, "version": VERSION, **contents}, default=place)
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            np.savez(
                file,
                header=np.frombuffer(header.encode(), np.uint8),
                numbers=np.concatenate(pieces),
            )
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """What `write` saved, with lists in place of tuples."""

    def fetch(entry: dict[str, Any]) -> Any:
        if entry.keys() != {"at", "shape", "type"}:
            return entry
        values = numbers[entry["at"] :][: int(np.prod(entry["shape"]))]
        return values.reshape(entry["shape"]).astype(_DTYPES[entry["type"]])[()]

    with Path(path).open("rb") as file:
        try:
            if not zipfile.is_zipfile(file) or zipfile.ZipFile(file).testzip() is not None:
                raise ValueError("it is not a whole archive")
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                numbers = archive["numbers"]
                contents: dict[str, Any] = json.loads(
                    archive["header"].tobytes(), object_hook=fetch
                )
            if contents["format"] != FORMAT:
                raise ValueError("it has another format")
            version = contents["version"]
        except Exception as error:  # each layer of the container has errors of its own
            raise damaged(path, error) from None
    if version != VERSION:
        raise DataError(f"{path} has format version {version}: it needs a newer worldfork")
    return contents


def damaged(path: str | os.PathLike[str], error: Exception) -> DataError:
    return DataError(f"{path} is damaged, or is no run that worldfork saved ({error})")
