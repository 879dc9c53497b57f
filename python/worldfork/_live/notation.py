"""The state of a run as a file holds it: in the model's terms, as docs/saving.md lists them.

Forms, points and hidden variables may change with the library. What is written here may not.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

from worldfork._live import frames, iterators
from worldfork._live.catalogue import Catalogue
from worldfork._live.functions import SCAN, Definition, Functions
from worldfork._live.state import CELL, NO_DEFAULTS, Form, Ref
from worldfork._live.transform import HELPERS
from worldfork.errors import UnsupportedError

_CLASSES: dict[str, tuple[type, tuple[str, ...]]] = {
    "feed": (iterators.Fed, ()),
    "count": (iterators.Counted, ("start", "step", "stop")),
    "index": (iterators.Indexed, ("position", "sequence")),
    "zip": (iterators.Zipped, ("parts", "strict")),
    "iterator": (iterators.Other, ("ahead", "iterator")),
    "scope": (frames.Scope, ("name", "step")),
    "with": (frames.Entered, ("manager",)),
}
_TAGS = {kind: tag for tag, (kind, _) in _CLASSES.items()}
_LEAVES = ("number", "scalar", "array")
_WITH_IDENTITY = ("array", "view", "table", "list", "deque", "dict", "object", "generator")
_OPERATIONS = {"pull": "loop", "stream": "stream", "next": "next"}
_PARTS = {
    **dict.fromkeys(("constant", "float", "unknown", "narrow", "table", "generator"), slice(0)),
    **dict.fromkeys(("tuple", "list", "dict", "range", "slice", "method", "partial"), slice(None)),
    **dict.fromkeys(("record", "deque", "law"), slice(1, None)),
    **dict.fromkeys(("view", "bound"), slice(1)),
    "ref": slice(0),
    "object": slice(2, None, 2),
}
"""For each tag, which of the items after it are values."""


def tuples(value: Any) -> Any:
    return tuple(map(tuples, value)) if isinstance(value, list) else value


def _hidden(name: str) -> bool:
    return not name.isidentifier()


def _labels(name: str, body: Definition, point: int) -> tuple[str, dict[str, str]]:
    """Where a frame stands, and what the file calls each variable that counts there."""
    stop = frames.stops_of(body.code)[point - 1]
    labels = {v: v for v in body.code.co_freevars if not _hidden(v)}
    labels |= {v: f"@{position}" for v, position in stop.held.items() if position}
    if name != SCAN:
        return stop.position, labels
    names = frames.SCAN_NAMES
    return names.get(stop.position, ""), {v: names[k] for v, k in labels.items() if k in names}


class Notation:
    """Writes and reads the states of one model."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.objects, self.functions = catalogue.objects, Functions(catalogue)
        self.names = {id(obj): name for name, obj in self.objects.items()}

    def write(self, form: Form, layout: str) -> dict[str, Any]:
        """`layout` is "frames", "replay" or "returned" for a run, and "item" for a pushed value."""
        writer = _Writer(self, form)
        if layout == "item":
            return {"item": writer.value(form)[1], "shared": writer.shared}
        _, place, slots = form
        if layout == "frames":
            _, (_, *stack), (_, operation, arguments) = place
            entry: dict[str, Any] = {"frames": [writer.frame(f[1], int(f[2][1])) for f in stack]}
            entry["waits"] = [_OPERATIONS[operation[1]], *writer.value(arguments)[1:]]
        else:
            entry = {layout: writer.value(place)}
        return entry | {"slots": writer.value(slots), "shared": writer.shared}

    def read(self, entry: dict[str, Any]) -> tuple[Form, list[int]]:
        """The form, and for each of its leaves, which of the written values fills it."""
        reader = _Reader(self, entry["shared"])
        if "item" in entry:
            return reader.value(["list", entry["item"]]), reader.leaves
        if "frames" in entry:
            stack = ("tuple", *map(reader.frame, entry["frames"]))
            operation, *arguments = entry["waits"]
            own = ("constant", {v: k for k, v in _OPERATIONS.items()}[operation])
            place: Form = ("tuple", stack, ("tuple", own, reader.value(["tuple", *arguments])))
        else:
            place = reader.value(entry["returned" if "returned" in entry else "replay"])
        return ("tuple", place, reader.value(entry["slots"])), reader.leaves


def _refuse(kind: str) -> NoReturn:
    raise UnsupportedError(
        f"the model keeps a {kind} from one push to the next, which cannot be saved: keep "
        "numbers, arrays, text, distributions, containers and plain objects"
    )


def _repeated(form: Any) -> Iterator[int]:
    if type(form) is tuple:
        if len(form) == 2 and form[0] == "again" and type(form[1]) is int:
            yield form[1]
        for part in form:
            yield from _repeated(part)


class _Writer:
    """Goes over a form in the order of `decode`."""

    def __init__(self, notation: Notation, form: Form) -> None:
        self._notation = notation
        self._repeated = set(_repeated(form))
        self._slots: dict[int, int] = {}
        self.shared: list[Any] = []
        self._seen = self._leaves = 0

    def value(self, form: Form) -> Any:
        tag, *items = form
        if tag == "again":
            return ["shared", self._slot(items[0])]
        if tag in ("copy", "reseeded"):
            _refuse(type(items[0].target).__qualname__)
        if tag == "function":
            seen = self._count()
            name, definition = self._function(form)
            variables = self._variables(form, {v: v for v in definition.code.co_freevars})
            return self._keep(seen, ["function", name, variables, self.value(form[5])])
        identity = self._count() if tag in _WITH_IDENTITY else None
        if tag in _LEAVES:
            self._leaves += 1
            return self._keep(identity, [tag, self._leaves - 1])
        items[_PARTS[tag]] = [self.value(part) for part in items[_PARTS[tag]]]
        if tag == "object" and (own := _TAGS.get(items[0].target)):
            fields = dict(zip(items[1::2], items[2::2], strict=True))
            return self._keep(identity, [own, *(fields[name] for name in _CLASSES[own][1])])
        if tag in ("ref", "record", "object"):
            items[0] = self._name(items[0].target)
        return self._keep(identity, [tag, *items])

    def frame(self, form: Form, point: int) -> dict[str, Any]:
        self._count()
        name, body = self._function(form)
        position, labels = _labels(name, body, point)
        variables = self._variables(form, labels)
        variables = {k: v for k, v in variables.items() if v != ["constant", None]}
        return {"function": name, "position": position, "variables": variables}

    def _count(self) -> int:
        self._seen += 1
        return self._seen - 1

    def _keep(self, seen: int | None, written: Any) -> Any:
        if seen is None or seen not in self._repeated:
            return written
        self.shared[self._slot(seen)] = written
        return ["shared", self._slot(seen)]

    def _slot(self, seen: int) -> int:
        if seen not in self._slots:
            self._slots[seen] = len(self.shared)
            self.shared.append(None)
        return self._slots[seen]

    def _name(self, target: Any) -> str:
        return self._notation.names.get(id(target)) or _refuse(type(target).__qualname__)

    def _function(self, form: Form) -> tuple[str, Definition]:
        definition = Definition(form[1].target, form[2].target)
        name = self._notation.functions.name_of(definition)
        return name or _refuse(f"function {definition.code.co_qualname}"), definition

    def _variables(self, form: Form, labels: dict[str, str]) -> dict[str, Any]:
        _, code, _, cells, contents, _ = form
        numbers = [self._count() if cell == CELL else None for cell in cells]
        remaining, variables = iter(contents), {}
        for name, cell, seen in zip(code.target.co_freevars, cells, numbers, strict=True):
            held = next(remaining) if cell == CELL else cell
            if name == HELPERS:
                continue
            if cell[0] == "ref":
                variables[name] = ["outer", self._name(cell[1].target)]
            elif cell != CELL or seen in self._repeated:
                shared = self.value(held)
                variables[name] = ["variable", self._keep(seen, shared)[1]]
            else:
                variables[name] = self.value(held)
        return {labels[name]: value for name, value in variables.items() if name in labels}


class _Reader:
    """Makes a form in the order of `decode`, whatever the order in the file."""

    def __init__(self, notation: Notation, shared: list[Any]) -> None:
        self._notation, self._shared = notation, shared
        self._numbers: dict[int, int] = {}  # of the shared objects and variables that were met
        self._seen = 0
        self.leaves: list[int] = []

    def value(self, written: Any, slot: int | None = None) -> Form:
        tag, *items = written
        if tag == "shared":
            if items[0] in self._numbers:
                return ("again", self._numbers[items[0]])
            return self.value(self._shared[items[0]], items[0])
        if tag in (*_WITH_IDENTITY, *_CLASSES, "function"):
            self._count(slot)
        if tag in _LEAVES:
            self.leaves.append(items[0])
            return (tag,)
        if tag == "function":
            definition = self._notation.functions.definitions[items[0]]
            given = {name: items[1][name] for name in definition.code.co_freevars}
            return (*self._function(definition, given), self.value(items[2]))
        if tag in _CLASSES:
            kind, names = _CLASSES[tag]
            fields = zip(names, map(self.value, items), strict=True)
            return ("object", Ref(kind), *(part for field in fields for part in field))
        parts = [self.value(part) for part in items[_PARTS[tag]]]
        items = list(map(tuples, items))
        items[_PARTS[tag]] = parts
        if tag in ("ref", "record", "object"):
            items[0] = Ref(self._notation.objects[items[0]])
        return (tag, *items)

    def frame(self, written: dict[str, Any]) -> Form:
        self._count(None)
        name, variables = written["function"], written["variables"]
        definition = self._notation.functions.definitions[name]
        body = Definition(definition.body(), definition.namespace)
        for point in range(1, len(frames.stops_of(body.code)) + 1):
            position, labels = _labels(name, body, point)
            if position == written["position"]:
                given = {v: variables[label] for v, label in labels.items() if label in variables}
                function = (*self._function(body, given), NO_DEFAULTS)
                return ("tuple", function, ("constant", str(point)))
        raise LookupError(f"{name} cannot wait at {written['position']}")

    def _count(self, slot: int | None) -> None:
        if slot is not None:
            self._numbers[slot] = self._seen
        self._seen += 1

    def _function(self, definition: Definition, given: dict[str, Any]) -> Form:
        cells: list[Form] = []
        fresh = []
        for name in definition.code.co_freevars:
            written = given.get(name, ["constant", None])
            slot = written[1] if written[0] == "variable" else None
            if written[0] == "outer":
                cells.append(("ref", Ref(self._notation.objects[written[1]])))
            elif slot in self._numbers:
                cells.append(("again", self._numbers[slot]))
            else:
                self._count(slot)
                cells.append(CELL)
                fresh.append((name, written if slot is None else self._shared[slot]))
        contents = tuple(
            ("ref", Ref(frames.support)) if name == HELPERS else self.value(written)
            for name, written in fresh
        )
        return ("function", Ref(definition.code), Ref(definition.namespace), tuple(cells), contents)
