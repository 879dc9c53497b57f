"""Ten posteriors from stan-dev/posteriordb, written as a user would write them."""

import numpy as np

import worldfork as wf
from worldfork import dist


def schools(y, sigma):
    mu = wf.sample("mu", dist.Normal(0, 5))
    tau = wf.sample("tau", dist.HalfCauchy(5))
    z = wf.sample("theta_trans", dist.Normal(0, 1), shape=len(y))
    theta = wf.deterministic("theta", mu + tau * z)
    wf.observe("y", dist.Normal(theta, sigma), y)


def kidiq(mom_hs, mom_iq, kid_score):
    beta = wf.sample("beta", dist.Flat(), shape=3)
    sigma = wf.sample("sigma", dist.HalfCauchy(2.5))
    wf.observe("y", dist.Normal(beta[0] + beta[1] * mom_hs + beta[2] * mom_iq, sigma), kid_score)


def diamonds(x, y):
    centred = x[:, 1:] - x[:, 1:].mean(axis=0)
    b = wf.sample("b", dist.Normal(0, 1), shape=centred.shape[1])
    intercept = wf.sample("Intercept", dist.StudentT(3, 8, 10))
    sigma = wf.sample("sigma", dist.Truncated(dist.StudentT(3, 0, 10), low=0))
    wf.observe("y", dist.Normal(intercept + centred @ b, sigma), y)


def radon(counties, county, floor, log_radon):
    z = wf.sample("alpha_raw", dist.Normal(0, 1), shape=counties)
    beta = wf.sample("beta", dist.Normal(0, 10))
    mu = wf.sample("mu_alpha", dist.Normal(0, 10))
    level = mu + wf.sample("sigma_alpha", dist.HalfNormal(1)) * z
    sigma = wf.sample("sigma_y", dist.HalfNormal(1))
    wf.observe("y", dist.Normal(level[county - 1] + beta * floor, sigma), log_radon)


def wells(distance, arsenic, switched):
    alpha = wf.sample("alpha", dist.Flat())
    beta = wf.sample("beta", dist.Flat(), shape=2)
    x = np.column_stack([distance / 100, arsenic])
    wf.observe("y", dist.Bernoulli(logits=alpha + x @ beta), switched)


def ark(order, y):
    alpha = wf.sample("alpha", dist.Normal(0, 10))
    beta = wf.sample("beta", dist.Normal(0, 10), shape=order)
    sigma = wf.sample("sigma", dist.HalfCauchy(2.5))
    for t in range(order, len(y)):
        mean = alpha + sum(beta[k] * y[t - 1 - k] for k in range(order))
        wf.observe(("y", t), dist.Normal(mean, sigma), y[t])


def garch(y, sigma1):
    mu = wf.sample("mu", dist.Flat())
    alpha0 = wf.sample("alpha0", dist.Flat(low=0))
    alpha1 = wf.sample("alpha1", dist.Flat(low=0, high=1))
    beta1 = wf.sample("beta1", dist.Flat(low=0, high=1 - alpha1))
    variance = sigma1**2
    for t in range(len(y)):
        wf.observe(("y", t), dist.Normal(mu, np.sqrt(variance)), y[t])
        variance = alpha0 + alpha1 * (y[t] - mu) ** 2 + beta1 * variance


def gp_poisson(x, k):
    rho = wf.sample("rho", dist.Gamma(25, rate=4))
    alpha = wf.sample("alpha", dist.HalfNormal(2))
    z = wf.sample("z", dist.Normal(0, 1), shape=len(x))
    cov = alpha**2 * np.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + 1e-10 * np.eye(len(x))
    f = wf.deterministic("f", np.linalg.cholesky(cov) @ z)
    wf.observe("k", dist.Poisson(log_rate=f), k)


def hmm(y):
    theta1 = wf.sample("theta1", dist.Dirichlet(np.ones(2)))
    theta2 = wf.sample("theta2", dist.Dirichlet(np.ones(2)))
    mu = wf.sample("mu", dist.Ordered(dist.Flat(low=0)), shape=2)
    wf.factor("mu_prior", dist.Normal(np.array([3.0, 10.0]), 1).log_prob(mu))
    log_transition = np.log(np.stack([theta1, theta2]))
    forward = dist.Normal(mu, 1).log_prob(y[0])
    for value in y[1:]:
        forward = wf.math.logsumexp(forward[:, None] + log_transition, axis=0)
        forward = forward + dist.Normal(mu, 1).log_prob(value)
    wf.factor("y", wf.math.logsumexp(forward))


def lynx_hare(ts, y_init, y):
    centres, spreads = np.array([1, 0.05, 1, 0.05]), np.array([0.5, 0.05, 0.5, 0.05])
    theta = wf.sample("theta", dist.Truncated(dist.Normal(centres, spreads), low=0))
    sigma = wf.sample("sigma", dist.LogNormal(-1, 1), shape=2)
    z_init = wf.sample("z_init", dist.LogNormal(np.log(10), 1), shape=2)

    def rates(z, t, theta):
        return np.stack([(theta[0] - theta[1] * z[1]) * z[0], (theta[3] * z[0] - theta[2]) * z[1]])

    z = wf.odeint(rates, z_init, np.concatenate([[0], ts]), theta)
    wf.observe("y", dist.LogNormal(np.log(z), sigma), np.vstack([y_init, y]))


# The name of a data file -> its model, and the fields that are the model's arguments.
MODELS = {
    "eight_schools": (schools, ["y", "sigma"]),
    "kidiq": (kidiq, ["mom_hs", "mom_iq", "kid_score"]),
    "diamonds": (diamonds, ["X", "Y"]),
    "radon_mn": (radon, ["J", "county_idx", "floor_measure", "log_radon"]),
    "wells_data": (wells, ["dist", "arsenic", "switched"]),
    "arK": (ark, ["K", "y"]),
    "garch": (garch, ["y", "sigma1"]),
    "gp_pois_regr": (gp_poisson, ["x", "k"]),
    "hmm_example": (hmm, ["y"]),
    "hudson_lynx_hare": (lynx_hare, ["ts", "y_init", "y"]),
}


def compiled(name, data):
    """The model of that data file, with its data."""
    model, fields = MODELS[name]
    values = [data[field] for field in fields]
    return wf.compile(model, *(np.asarray(v) if isinstance(v, list) else v for v in values))
