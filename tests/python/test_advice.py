"""The algorithms that `explain` suggests."""

import re

import pytest

import worldfork as wf
from worldfork import dist


def coin():
    wf.observe("y", dist.Normal(wf.sample("k", dist.Binomial(3, 0.5), shape=2), 1.0), [1, 2])


def smooth(prior):
    wf.observe("y", dist.Normal(wf.sample("m", prior), 1.0), 1)


def counts(fixed):
    rate = 1.0 if fixed else wf.sample("rate", dist.Exponential(rate=1.0))
    n = 0
    for t in range(20):
        n += wf.sample(("n", t), dist.Poisson(rate))
        wf.observe(("y", t), dist.Normal(n, 1.0), t)


def unrecordable():
    wf.observe("y", dist.Normal(wf.sample("m", dist.Normal(0.0, 1.0)), 1 + wf.rng().random()), 1)


@pytest.mark.parametrize(
    ("model", "args", "first", "absent"),
    [
        (coin, (), "wf.exact", "wf.nuts"),
        (smooth, (dist.Normal(0.0, 1.0),), "wf.nuts", "wf.exact"),
        (smooth, (dist.Flat(),), "wf.nuts", "wf.tempered_smc"),
        (counts, (False,), "wf.pmmh or wf.smc2, with parameters=['rate']", "wf.exact"),
        (counts, (True,), "wf.smc:", "wf.pmmh"),
        (unrecordable, (), "wf.mh", "wf.nuts"),
    ],
)
def test_the_first_choice(model, args, first, absent):
    advice = wf.explain(model, *args).partition("Algorithms that suit it:\n  ")[2]
    assert advice.startswith(first)
    assert absent not in advice
    assert all(hasattr(wf, name) for name in re.findall(r"wf\.(\w+)", advice))
