"""NUTS, with default settings, against posteriordb's reference posteriors."""

import json
import re

import numpy as np

import posteriors
import worldfork as wf
from harness import Table

TOLERANCE = 0.1
REFERENCED = [name for name in posteriors.MODELS if name not in {"radon_mn", "wells_data"}]


def load(setup, name):
    """The compiled model, and the reference mean and sd of each parameter."""
    file = json.loads((setup.posteriordb / f"{name}.json").read_text())
    return posteriors.compiled(name, file["data"]), file.get("reference")


def worst_error(summary, reference, statistics=("mean", "sd")):
    """The largest error in reference sds."""
    errors = []
    for label, exact in reference.items():
        row = summary[re.sub(r"\[(\d+)\]", lambda index: f"[{int(index[1]) - 1}]", label)]
        errors += [abs(row[s] - exact[s]) / exact["sd"] for s in statistics]
    return np.max(errors)


def tables(setup):
    rows = []
    for name in setup.some(REFERENCED):
        model, reference = load(setup, name)
        post = wf.nuts(model, seed=1, progress=False)
        summary = post.summary()
        error = worst_error(summary, reference)
        checks = f"{summary['ess_bulk'].min():,.0f}", f"{summary['r_hat'].max():.3f}"
        shown = f"{error:.3f}" if error <= TOLERANCE else f"**{error:.3f}**"
        rows.append([name, *checks, post.stats["divergences"], shown])
    heads = ["posterior", "least bulk ESS", "R-hat", "divergences", "worst error"]
    yield Table("accuracy", heads, rows)
