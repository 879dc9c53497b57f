"""Every public name has a docstring of its own."""

import functools
import inspect

import worldfork as wf


def public(module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield value.__name__, value
            yield from public(value)
        elif (
            inspect.isclass(value)
            or inspect.isroutine(value)
            or "nanobind" in type(value).__module__
        ):
            yield f"{module.__name__}.{name}", value


def members(name, cls):
    kinds = property | functools.cached_property | classmethod | staticmethod
    for owner in cls.__mro__:
        for key, value in vars(owner).items() if owner.__module__.startswith("worldfork") else ():
            if not key.startswith("_") and (inspect.isroutine(value) or isinstance(value, kinds)):
                inherited = any(
                    getattr(vars(o).get(key), "__doc__", None)
                    for o in cls.__mro__
                    if key in vars(o)
                )
                yield f"{name}.{key}", inherited


def test_every_public_name_has_a_docstring():
    names = dict(public(wf))
    assert {"worldfork.nuts", "worldfork.dist.Normal", "worldfork.sample"} <= names.keys()
    documented = {name: value.__doc__ for name, value in names.items()}
    for name, value in names.items():
        documented |= members(name, value) if inspect.isclass(value) else {}
    assert [name for name, text in documented.items() if not text] == []
