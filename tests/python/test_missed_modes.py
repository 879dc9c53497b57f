"""The approximations give each mode its mass, wherever their starts fall."""

import numpy as np
import pytest
from scipy import stats

import worldfork as wf
from worldfork import dist

# Every start lies in the basin of the first mode, which is the lower and the lighter.
MODES = [(0.1, 0.0, 1.0), (0.9, 12.0, 0.7)]  # weight, centre and sd in each of two coordinates
MASSES = np.array([w * stats.norm.pdf(c, 0, np.hypot(s, 10)) ** 2 for w, c, s in MODES])
APPROXIMATIONS = [wf.laplace, wf.pathfinder, wf.bbvi]


def near_and_far():
    x = wf.sample("x", dist.Normal(0.0, 10.0), shape=2)
    terms = [np.log(w) + dist.Normal(c, s).log_prob(x).sum() for w, c, s in MODES]
    wf.factor("modes", np.logaddexp(*terms))
    return x[0] > 6


@pytest.mark.parametrize("method", APPROXIMATIONS)
def test_a_far_mode_has_its_mass(method):
    post = method(near_and_far, seed=1)
    assert post.mean() == pytest.approx(MASSES[1] / MASSES.sum(), abs=0.03)
    assert post.log_evidence == pytest.approx(np.log(MASSES.sum()), abs=0.05)
    assert not post.warnings


@pytest.mark.filterwarnings("ignore:.*has jumps")
@pytest.mark.parametrize("seed", range(4))
def test_bbvi_keeps_both_modes_beside_a_hard_condition(seed):
    def walled():
        x = wf.sample("x", dist.Normal(0.0, 5.0))
        terms = [np.log(w) + dist.Normal(c, 0.5).log_prob(x) for w, c in [(0.4, -4), (0.6, 4)]]
        wf.factor("modes", np.logaddexp(*terms))
        wf.require(x < 5.5)
        return x > 0

    assert wf.bbvi(walled, seed=seed).mean() == pytest.approx(0.6, abs=0.04)


def test_find_map_reaches_it():
    assert wf.find_map(near_and_far, seed=1).mean("x") == pytest.approx(12 / (1 + 0.07**2))


@pytest.mark.parametrize("method", [wf.find_map, wf.laplace, wf.pathfinder])
def test_a_given_start_chooses_the_mode(method):
    assert method(near_and_far, init={"x": [1.0, 1.0]}, seed=1).mean() == 0


@pytest.mark.parametrize("method", APPROXIMATIONS)
def test_more_modes_than_can_be_found_are_reported(method):
    def mirrored():
        x = wf.sample("x", dist.Normal(0, 1), shape=8)
        wf.observe("y", dist.Normal(x**2, 0.1), np.ones(8))

    with pytest.warns(wf.InferenceWarning) as caught:
        method(mirrored, seed=1)
    assert any("covers only some" in str(each.message) for each in caught)
