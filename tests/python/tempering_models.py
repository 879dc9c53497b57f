"""Models with exact evidence, for the tempering methods."""

import numpy as np
from scipy import stats

import worldfork as wf
from worldfork import dist

G_EVIDENCE = stats.norm.logpdf(1, 0, np.sqrt(2))  # of fixtures.gaussian

PRIOR_SD = 8.0
MODES = [(0.2, -6.0, 0.5), (0.8, 7.0, 0.1)]  # weight, centre and sd in each of two coordinates
_MASSES = np.array([w * stats.norm.pdf(c, 0, np.hypot(s, PRIOR_SD)) ** 2 for w, c, s in MODES])
MIXTURE_EVIDENCE, MIXTURE_MASS = np.log(_MASSES.sum()), _MASSES[1] / _MASSES.sum()


def mixture():
    x = wf.sample("x", dist.Normal(0.0, PRIOR_SD), shape=2)
    terms = [np.log(w) + dist.Normal(c, s).log_prob(x).sum() for w, c, s in MODES]
    wf.factor("modes", np.logaddexp(*terms))
    return x[0] > 0


def count():
    x = wf.sample("x", dist.Exponential(rate=1.0))
    wf.observe("y", dist.Poisson(x), 20)
    return x


def vague():
    x = wf.sample("x", dist.Normal(0.0, 1e7))
    wf.observe("y", dist.Normal(x, 1.0), 0.0)
    return x**2


def underflow():
    mu = wf.sample("mu", dist.Normal(0.0, 1.0))
    wf.observe("y", dist.Normal(mu, 1.0), 1.0)
    wf.factor("far", -10_000.0)
    return mu


def dependent():
    a = wf.sample("a", dist.Exponential(rate=1.0))
    return wf.sample("b", dist.Uniform(0.0, a))


def walled():
    x = wf.sample("x", dist.Normal(0.0, 1.0))
    wf.require(x > 1)
    wf.deterministic("root", np.sqrt(x - 1))
    return x


def branching():
    x = wf.sample("x", dist.Normal(0.0, 1.0))
    if x > 0:
        wf.factor("w", -1.5 * x**2)
    return x > 0


# Each model, with the mean of what it returns and its log evidence.
EXACT = {
    mixture: (MIXTURE_MASS, MIXTURE_EVIDENCE),
    count: (10.5, -21 * np.log(2)),
    vague: (1.0, stats.norm.logpdf(0, 0, 1e7)),
    underflow: (0.5, G_EVIDENCE - 10_000),
    dependent: (0.5, 0.0),
    walled: (stats.norm.pdf(1) / stats.norm.sf(1), stats.norm.logsf(1)),
    branching: (1 / 3, np.log(0.75)),
}


def regression(x, y):
    w = wf.sample("w", dist.Normal(0.0, 2.0), shape=x.shape[1])
    wf.observe("y", dist.Normal(x @ w, 0.5), y)
    return w[0]


def regression_case(rows, columns):
    """Correlated predictors and responses, the first coefficient's mean, and the log evidence."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns)) + 2 * rng.normal(size=(rows, 1))
    y = x @ rng.normal(size=columns) + 0.5 * rng.normal(size=rows)
    covariance = 4 * x @ x.T + 0.25 * np.eye(rows)
    mean = 4 * x.T @ np.linalg.solve(covariance, y)
    return (x, y), mean[0], stats.multivariate_normal.logpdf(y, cov=covariance)


def block(scale=7.0, centre=3.0, sd=0.3, **options):
    """`scale` times a normal density, with a standard normal sampler."""
    return dist.Block(
        1,
        lambda x: np.log(scale / sd) - 0.5 * ((x[0] - centre) / sd) ** 2 - 0.5 * np.log(2 * np.pi),
        sample=lambda rng: rng.normal(size=1),
        sample_log_density=lambda x: -0.5 * x[0] ** 2 - 0.5 * np.log(2 * np.pi),
        **options,
    )


def assert_exact(runs, mean, log_evidence, most_sd=0.5):
    """Independent runs agree with both, within their Monte Carlo error, and that is small."""
    means = np.array([run.mean() for run in runs])
    bound = stats.t.isf(5e-5, len(runs) - 1)
    assert abs(means.mean() - mean) <= bound * stats.sem(means)
    final = [run.log_evidence for run in runs]
    stagewise = [run.stats.get("stagewise_log_evidence", run.log_evidence) for run in runs]
    for errors in np.array([final, stagewise]) - log_evidence:
        assert abs(errors.mean() + errors.var() / 2) <= bound * stats.sem(errors) + 1e-9
        assert errors.std() < most_sd
    assert means.std() < most_sd * max(abs(mean), 0.5)
