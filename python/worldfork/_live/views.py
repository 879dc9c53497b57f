"""Arrays of one state that share their elements, as windows on one flat array."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from worldfork._core import Expr
from worldfork._live.masked import masks
from worldfork._symbolic import views
from worldfork._symbolic.base import ops


class Window(NamedTuple):
    """Where the elements of an array lie in its owner's, counted in elements."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def on(self, flat: Any) -> Any:
        """A view of `flat`."""
        if isinstance(flat, Expr):
            return views.select(flat, self.on(views.numbered(flat.shape, flat.size)), aliased=True)
        strides = [stride * flat.itemsize for stride in self.strides]
        return np.ndarray(self.shape, flat.dtype, flat, self.offset * flat.itemsize, strides)


def owner_of(x: Any) -> Any:
    """What holds the elements of `x`; None if that is no array."""
    if isinstance(x, Expr):
        return x.family.base if isinstance(x, views.View) else x
    if type(x) is np.ndarray:
        while type(x.base) is np.ndarray:
            x = x.base
        return x
    return x.elements if (found := masks()) and isinstance(x, found.buffers.Buffer) else None


def flattened(owner: Any) -> Any:
    if isinstance(owner, Expr):
        return ops.gather(owner, np.arange(owner.size))
    return owner.ravel(order="K")


def window_of(x: Any, owner: Any) -> Window | None:
    """None if the elements lie at no fixed strides."""
    if isinstance(x, Expr):
        x = views.locate(x)[1]
        if isinstance(x, Expr):
            return None
        offset = int(x.flat[0])
    elif type(x) is np.ndarray and x.dtype == owner.dtype and x.dtype.kind in "biuf":
        offset = (x.ctypes.data - owner.ctypes.data) // x.itemsize
    else:
        return None
    return Window(offset, x.shape, tuple(stride // x.itemsize for stride in x.strides))
