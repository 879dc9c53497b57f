"""What the pictures draw."""

import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import worldfork as wf
from worldfork import dist

matplotlib.use("Agg")
YS = [1.0, 2.0, 0.5, 3.0, 2.0]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def walk(ys):
    scale = wf.sample("scale", dist.HalfNormal(1.0))
    x = 0.0
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Normal(x, scale))
        wf.observe(("y", t), dist.Normal(x, 0.5), y)


@pytest.fixture(scope="module")
def post():
    return wf.smc(walk, YS, seed=1, filtered=True, resample_threshold=1)


def line(ax, label):
    return next(each for each in ax.lines if each.get_label() == label)


def test_a_forecast_shows_its_data_and_where_they_end(post):
    ahead = wf.predict(walk, [*YS, None, None], posterior=post, seed=1)
    ax = wf.plot.bands(ahead, "y")
    assert list(line(ax, "data").get_ydata()) == YS
    assert line(ax, "forecast from here").get_xdata()[0] == 4
    assert np.array_equal(line(ax, "median").get_ydata(), ahead.quantile("y", 0.5))
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == ahead.quantile("y", 0.95).max()


def test_later_data_do_not_move_the_start_of_a_forecast(post):
    ahead = wf.predict(walk, [*YS, None], posterior=post, seed=1)
    ax = wf.plot.bands(ahead, "y", data=[*YS, 7.0])
    assert line(ax, "data").get_ydata()[-1] == 7
    assert line(ax, "forecast from here").get_xdata()[0] == 4


DAYS = pd.date_range("2020-01-29", periods=5, name="day")


@pytest.mark.parametrize(
    "days",
    [DAYS, DAYS.to_period(), DAYS.tz_localize("Asia/Tokyo"), pd.Index(DAYS.date, name="day")],
)
def test_dates_of_any_kind_make_a_time_axis(post, days):
    labelled = post.label({"x": "day"}, {"day": days})
    for ax in (wf.plot.bands(post, "x", x=days), wf.plot.bands(labelled, "x")):
        assert np.array_equal(line(ax, "median").get_xdata(), DAYS)
        assert ax.get_xlabel() == "day"


def test_bands_sort_their_steps(post):
    drawn = line(wf.plot.bands(post, "x", x=[4, 3, 2, 1, 0]), "median")
    assert np.array_equal(drawn.get_ydata(), post.quantile("x", 0.5)[::-1])


def test_filtering_bands_and_sample_sizes(post):
    for name in ("x", "scale"):
        drawn = line(wf.plot.filtered(post, name), "mean")
        assert np.array_equal(drawn.get_ydata(), post.filtered.mean(name))
    drawn = line(wf.plot.ess(post), "effective size")
    assert np.array_equal(drawn.get_ydata(), post.stats["ess_history"])


def test_genealogy_counts_distinct_ancestors(post):
    counts = wf.plot.genealogy(post, "x").figure.axes[1].lines[0].get_ydata()
    assert list(counts) == [len(np.unique(column)) for column in post["x"].T]


def test_marginals_are_weighted():
    def tilted():
        wf.factor("w", np.log(1 + wf.sample("x", dist.Uniform(0.0, 1.0))))

    (ax,) = wf.plot.marginals(wf.importance(tilted, particles=20_000, seed=1))
    heights, edges, _ = ax.patches[0].get_data()
    mean = np.sum(heights * np.diff(edges) * (edges[1:] + edges[:-1]) / 2)
    assert abs(mean - 5 / 9) < 4 * 0.29 / np.sqrt(19_000) + 0.002  # the cut tails


def test_the_ladder_has_each_temperature():
    for method in (wf.tempered_smc, wf.parallel_tempering):
        fit = method(walk, YS[:1], seed=1)
        assert np.array_equal(wf.plot.ladder(fit).lines[0].get_ydata(), fit.stats["betas"])


def test_the_graph_has_a_node_for_each_family():
    ax = wf.plot.graph(walk, YS)
    texts = [text.get_text() for text in ax.texts]
    assert sorted(texts) == ["", "", "scale", "x\n× 5", "y\n× 5", "↺"]


def test_names_stay_text():
    name = r"$\nonsense{$"

    def model():
        wf.observe("y", dist.Normal(wf.sample(name, dist.Normal(0.0, 1.0), shape=2), 1.0), None)

    fit = wf.importance(model, particles=20).label({name: name}, {name: [name, "b"]})
    checked = wf.calibrate(model, method=wf.importance, simulations=2, particles=20)
    axes = [wf.plot.marginals(fit)[0], wf.plot.bands(fit, name), wf.plot.graph(model)]
    for ax in [*axes, wf.plot.calibration(checked)[0]]:
        ax.figure.savefig(io.BytesIO(), format="svg")
    assert axes[0].get_xlabel().startswith(r"\$\nonsense{\$")


def test_a_picture_that_the_result_cannot_give_is_refused(post):
    with pytest.raises(wf.UnsupportedError, match="tempered_smc or parallel_tempering, not of smc"):
        wf.plot.ladder(post)
    with pytest.raises(wf.DataError, match="not one series"):
        wf.plot.bands(post, "scale")
