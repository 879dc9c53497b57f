"""Models written in C++, in an extension module of your own."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from worldfork import _core

__all__ = ["NativeModel", "cmake_dir"]


def cmake_dir() -> str:
    """The folder of the CMake package that gives the target `worldfork::python`."""
    return str(Path(_core.__file__).with_name("cmake"))


class NativeModel:
    """A C++ model, as `wf::def_model` defines it. It goes wherever a model function does."""

    def __init__(self, make: Callable[..., object], module: str, version: str) -> None:
        if version != _core.version:
            raise ImportError(
                f"{module} was built with worldfork {version}, and this is {_core.version}: "
                "build it again"
            )
        self._make = make
        self.__name__ = self.__qualname__ = make.__name__
        self.__module__, self.__doc__ = module, make.__doc__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run it as part of the current run; outside inference, that simulates forward."""
        return _core.call_exported(self._bound(args, kwargs))

    def _bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        try:
            return self._make(*args, **kwargs)
        except TypeError as error:
            error.add_note(
                "A C++ model takes plain data, all at once: a missing number is NaN, not None, "
                "and no argument can be a feed."
            )
            raise

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<C++ model {self.__module__}.{self.__name__}>"


def exported(model: Callable[..., Any], args: tuple[Any, ...]) -> object | None:
    """The C++ object for `model(*args)`, if that is a C++ model and nothing more."""
    kwargs: dict[str, Any] = {}
    while isinstance(model, functools.partial):
        args, kwargs = (*model.args, *args), model.keywords | kwargs
        model = model.func
    return model._bound(args, kwargs) if isinstance(model, NativeModel) else None
