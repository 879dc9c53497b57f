"""Objects as bytes for another process.

Functions and classes that it could not import go by value, with the text of their files: without
that, a model could take another engine there, and so give other draws.
"""

import functools
import io
import linecache
import marshal
import pickle
from types import CodeType
from typing import Any

import cloudpickle

from worldfork import _core
from worldfork.compiler import Compiled
from worldfork.errors import UnsupportedError


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]  # it has no types
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.sources: dict[str, list[str]] = {}

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):
            self.sources[obj.co_filename] = linecache.getlines(obj.co_filename)
            return marshal.loads, (marshal.dumps(obj),)  # cloudpickle would drop the file's name
        if isinstance(obj, _core.Kernel | _core.Selector | _core.Policy):
            return getattr(obj, "_recipe", NotImplemented)
        if isinstance(obj, _core.Limits):
            fields = {name: getattr(obj, name) for name in dir(obj) if not name.startswith("_")}
            return functools.partial(_core.Limits, **fields), ()
        if isinstance(obj, Compiled):
            return Compiled, (obj.model, obj.args, obj._engine, obj._limits)
        return super().reducer_override(obj)


def pack(value: object, what: str) -> bytes:
    """`what` names the value in the error, if it cannot go."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump(value)
    except (pickle.PicklingError, TypeError) as error:
        raise UnsupportedError(f"{what} cannot pass through the executor: {error}") from error
    return pickle.dumps((pickler.sources, file.getvalue()))


def unpack(packed: bytes) -> Any:
    sources, pickled = pickle.loads(packed)
    for name, lines in sources.items():
        if lines and linecache.getlines(name) != lines:
            linecache.cache[name] = sum(map(len, lines)), None, lines, name
    return pickle.loads(pickled)
