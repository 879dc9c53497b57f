"""Every distribution with symbolic parameters, against itself with concrete ones."""

from numpy.testing import assert_allclose

import worldfork as wf
from distribution_table import ARRAYS, SCALARS, assert_fits, each
from worldfork import dist


def symbolic(case):
    """The case's distribution, on latents that are its parameters to within rounding."""
    zero = 1e-300 * wf.sample("zero", dist.Uniform(0, 1))
    return case.make(*(parameter + zero for parameter in case.parameters))


def methods(d, x, level):
    results = {"log_prob": d.log_prob(x), "outside": d.log_prob(x - 100)}
    if not d.event_shape:
        results |= {"cdf": d.cdf(x), "quantile": d.quantile(level)}
    return results


@each(SCALARS + ARRAYS)
def test_recorded_methods(case):
    def model():
        d = symbolic(case)
        results = methods(d, wf.sample("x", d), wf.sample("level", dist.Uniform(0, 1)))
        for name, value in results.items():
            wf.deterministic(name, value)

    post = wf.importance(model, particles=40, seed=1, engine="graph")
    for name, expected in methods(case.d, post["x"], post["level"]).items():
        assert_allclose(post[name], expected, rtol=1e-9, atol=1e-12, err_msg=name)


@each(SCALARS + ARRAYS)
def test_recorded_sampler(case):
    def model():
        wf.sample("x", symbolic(case))

    assert_fits(case, wf.importance(model, particles=3000, seed=1, engine="graph")["x"])
