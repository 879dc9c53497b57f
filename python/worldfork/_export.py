"""Results as ArviZ and pandas objects. Both ignore weights, so weighted draws are resampled."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from worldfork import _core
from worldfork._axes import Axis, Coords, Dims, check_used, named_axes, plain_axes
from worldfork._options import Seed, count
from worldfork.errors import OptionError, UnknownSiteError
from worldfork.select import Name

if TYPE_CHECKING:
    from worldfork.posterior import Posterior

_LEAST_RESAMPLED = 1000
_SAMPLE_DIMS = ("chain", "draw")


def equal_draws(post: Posterior, draws: int | None, seed: Seed) -> NDArray[np.intp]:
    """Positions of equally weighted draws, with a row for each chain."""
    if draws is None and np.ptp(post.weights) == 0:
        return np.arange(len(post)).reshape(post.chains or 1, -1)
    size = max(len(post), _LEAST_RESAMPLED) if draws is None else count("draws", draws)
    return post._resampled(size, seed)[np.newaxis]


def _filled(values: NDArray[Any]) -> NDArray[Any]:
    return np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else values


def to_pandas(post: Posterior, draws: int | None, seed: Seed) -> Any:
    import pandas as pd

    lanes = equal_draws(post, draws, seed)
    index = pd.MultiIndex.from_product(map(range, lanes.shape), names=_SAMPLE_DIMS)
    frames = [pd.DataFrame(index=index)]
    for name in post.names:
        labels = np.array(post._labels(name))
        values = _filled(post[name]).reshape(len(post), -1)[lanes.ravel()]
        if not (filled := labels != "").all():
            values, labels = values[:, filled], labels[filled]
        frames.append(pd.DataFrame(values, index, labels, copy=False))
    return pd.concat(frames, axis=1)


class _Names:
    """Distinct names that netCDF can store."""

    def __init__(self) -> None:
        self._given: dict[object, str] = {}
        self._taken = set(_SAMPLE_DIMS)

    def __call__(self, key: object, wanted: str) -> str:
        if key not in self._given:
            name = "".join(c if c.isprintable() and c != "/" else "_" for c in wanted).strip()
            if not (name[:1].isalnum() or name.startswith("_")):
                name = f"_{name}"
            while name in self._taken:
                name += "_"
            self._taken.add(name)
            self._given[key] = name
        return self._given[key]


class _Groups:
    """Builds the datasets of one export."""

    def __init__(self, dims: Dims, coords: Coords) -> None:
        self._dims, self._coords = dims, coords
        self._names = _Names()
        self.unused = set(dims)

    def dataset(
        self,
        post: Posterior,
        names: list[Name],
        lanes: NDArray[np.intp] | None,
        scored: bool = False,
    ) -> Any:
        """With no `lanes`, of the observed data. With `scored`, missing data are left out."""
        import xarray as xr

        draws = post._draws if lanes is not None or post._data is None else post._data
        variables = {}
        for name in names:
            values, present = draws.values(name)
            values = values if present is True else np.where(present, values, np.nan)
            title = self._names(name, _core.label(name))
            axes = self._axes(post, draws, name)
            if scored and (absent := np.asarray(np.isnan(values).all(axis=0))).any():
                values, axes = values[:, ~absent], (_remaining(axes, ~absent),)
            coords = {
                self._names((name, i, "dim"), f"{title}_dim_{i}")
                if axis.name is None
                else self._names((axis.name, None, "dim"), axis.name): axis.values
                for i, axis in enumerate(axes)
            }
            if lanes is not None:
                coords = dict(zip(_SAMPLE_DIMS, map(np.arange, lanes.shape), strict=True)) | coords
            chosen = values[0 if lanes is None else lanes]
            variables[title] = xr.DataArray(chosen, coords, list(coords))
        return xr.Dataset(variables)

    def _axes(self, post: Posterior, draws: _core.Draws, name: Name) -> tuple[Axis, ...]:
        if name not in self._dims:
            return post._axes.get(name) or plain_axes(draws, name)
        self.unused.discard(name)
        return named_axes(draws, name, self._dims[name], self._coords)


def _remaining(axes: tuple[Axis, ...], kept: NDArray[np.bool_]) -> Axis:
    """One axis, over the entries that are `kept`."""
    if len(axes) == 1:
        return Axis(None, axes[0].values[kept])
    places = np.argwhere(kept)
    return Axis(
        None,
        np.array(
            [", ".join(str(a.values[i]) for a, i in zip(axes, at, strict=True)) for at in places],
            str,
        ),
    )


def _attributes(post: Posterior) -> dict[str, str | float]:
    figures = {name: float(x) for name, x in post.stats.items() if isinstance(x, int | float)}
    if post._log_evidence is not None:
        figures["log_evidence"] = post._log_evidence
    texts = {"inference_library": "worldfork", "method": post.method, "engine": post.engine}
    return {
        **texts,
        **figures,
        **({"warnings": "\n".join(post._warnings)} if post._warnings else {}),
    }


def _check_group(option: str, group: Posterior, post: Posterior) -> None:
    method = "log_likelihood" if option == "log_likelihood" else "predict"
    fitted = option != "prior"
    if getattr(group, "method", None) != method or (group._source is not None) != fitted:
        given = "with" if fitted else "without"
        raise OptionError(f"{option} must be a result of wf.{method}, {given} a posterior")
    if option == "log_likelihood" and group._source != post._fingerprint:
        raise OptionError("log_likelihood was computed from other draws than this posterior's")


def to_arviz(
    post: Posterior,
    others: Mapping[str, Posterior],
    dims: Dims,
    coords: Coords,
    draws: int | None,
    seed: Seed,
) -> Any:
    import xarray as xr

    arviz = importlib.import_module("arviz")
    check_used(dims, coords)
    build, lanes, groups = _Groups(dims, coords), equal_draws(post, draws, seed), {}
    if post._data is None:
        groups["posterior"] = build.dataset(post, post.names, lanes).assign_attrs(_attributes(post))
        stats = {name: (_SAMPLE_DIMS, post.stats[name][lanes]) for name in post._draw_stats}
        if stats:
            groups["sample_stats"] = xr.Dataset(stats, groups["posterior"][[]].coords)
    else:
        predicted = "prior" if post._source is None else "posterior_predictive"
        others = {predicted if post.method == "predict" else post.method: post, **others}
    for option, group in others.items():
        if group is not post:
            _check_group(option, group, post)
        assert group._data is not None
        aligned = np.array_equal(group.weights, post.weights) or option == "log_likelihood"
        chosen = lanes if aligned and option != "prior" else equal_draws(group, draws, seed)
        observed = [name for name in group.names if name in group._data]
        if option == "prior":
            latents = [name for name in group.names if name not in observed]
            groups[option] = build.dataset(group, latents, chosen)
        title = "prior_predictive" if option == "prior" else option
        shown = observed or ([] if option == "prior" else group.names)
        groups[title] = build.dataset(group, shown, chosen, scored=option == "log_likelihood")
        if "observed_data" not in groups:
            groups["observed_data"] = build.dataset(group, observed, None)
    for name in build.unused:
        raise UnknownSiteError(f"dims names {name!r}, which is in no group of the export")
    tree = xr.DataTree.from_dict({name: data for name, data in groups.items() if data})
    return arviz.InferenceData.from_datatree(tree) if arviz.__version__.startswith("0.") else tree
