"""A short workload for each algorithm, through Python.

A workload takes a `Case` and a length `n`. It gives its result, and its units of work: how many
passes through the model it asked for.
"""

from functools import partial

import numpy as np

import kinds_data as k
import kinds_models
import worldfork as wf
from timing import repeat
from worldfork import dist
from worldfork.compiler import prepare

QUIET = {"threads": 1, "progress": False, "seed": 1}
BETAS = [1e-6, 1e-3, 1.0]
RUNGS = NODES = 4
TUNING_RUNS = 128
SERIES = {"tracker", "seir", "lorenz", "hmm", "tails", "forward"}
ROWS = {"robust", "counts"}


def with_scale(model, *args):
    model(*args, scale=wf.sample("scale", dist.LogNormal(0, 0.1)))


class Case:
    """One kind at one size. `learner` is the model with a `parameter`, which a filter lacks."""

    def __init__(self, kind, size):
        self.kind, self.size, self.args = kind, size, k.data(kind, size)
        self.function = getattr(kinds_models, kind)
        self.model = self.learner = wf.compile(self.function, *self.args)
        self.particles = 8
        if kind in k.FILTERS:
            self.learner = wf.compile(partial(with_scale, self.function), *self.args)
            self.particles = k.PARTICLES[size] // 10
        else:
            self.density = prepare(self.model, ()).native.density()
            self.thetas = np.tile(
                k.point(self.density.dimension), (1 if size == "large" else 64, 1)
            )
        draw = wf.importance(self.learner, particles=1, **QUIET)
        self.parameter = draw.names[0]
        self.value = draw[self.parameter][0]
        self.draws = wf.importance(self.model, particles=1, **QUIET)

    def baseline(self, seconds):
        """The seconds of one unit, and the log evidences or the log density with its gradient."""
        if self.kind in k.FILTERS:
            run = partial(wf.smc, self.model, particles=self.particles, keep=(), threads=1)
            whole, results = repeat(lambda seed: run(seed=seed).log_evidence, seconds, least=8)
            return whole / self.particles, np.array(results)
        whole, results = repeat(lambda _: self.density.gradient(self.thetas), seconds)
        return whole / len(self.thetas), np.append(results[0][0][0], results[0][1][0])


def chain(n):
    return {"warmup": n, "draws": n, "chains": 1, **QUIET}


def population(method, case, n):
    return method(case.model, particles=n * case.particles, **QUIET), n * case.particles


def rejuvenated(case, n):
    return population(partial(wf.smc, rejuvenate=1, lag=2), case, n)


def smoothed(case, n):
    """Each path weighs every particle."""
    return wf.smc(case.model, particles=case.particles, smooth=n, **QUIET), (n + 1) * case.particles


def online(case, n):
    if case.kind not in SERIES:
        return None
    *start, ys = case.args
    with wf.online(case.function, *start, wf.feed(), particles=n * case.particles, **QUIET) as live:
        for y in ys:
            live = live.push(y)
        return live.posterior, n * case.particles


def particle_chain(method, case, n):
    """One filter starts the chain."""
    return method(case.model, particles=case.particles, **chain(n)), (2 * n + 1) * case.particles


def pmmh(case, n):
    post = wf.pmmh(case.learner, parameters=case.parameter, particles=case.particles, **chain(n))
    return post, (2 * n + 1) * case.particles


def ipmcmc(case, n):
    post, units = particle_chain(partial(wf.ipmcmc, nodes=NODES), case, n)
    return post, NODES * units


def smc2(case, n):
    """Without moves, whose number depends on the data."""
    options = {"parameter_particles": 4 * n, "moves": 0, "particles": case.particles, **QUIET}
    return wf.smc2(case.learner, parameters=case.parameter, **options), 4 * n * case.particles


def exact(case, n):
    post = wf.exact(case.model, max_worlds=100, **QUIET)
    return post, len(post.weights)


def sweeps(method, case, n):
    return method(case.model, **chain(n)), 2 * n


def hamiltonian(method, case, n):
    """With discrete latents it sweeps."""
    post = method(case.model, **chain(4 * n))
    return post, post.stats.get("leapfrogs", 8 * n)


def tempered_smc(case, n):
    post = wf.tempered_smc(case.model, particles=16 * n, betas=BETAS, steps=2, **QUIET)
    return post, 16 * n * (1 + 2 * len(BETAS))


def parallel_tempering(case, n):
    return wf.parallel_tempering(case.model, temperatures=RUNGS, **chain(4 * n)), 8 * n * RUNGS


def program(case, n):
    """Each stage also tunes its kernel on a sample of runs."""

    def tempered(context):
        population = context.initialise(wf.program.Tempered(case.model), particles=4 * n)
        for beta in BETAS:
            population = population.advance(beta)
            kernel = population.tune()
            population = population.resample().move(kernel, 1)
        return population.finish()

    return wf.program.run(tempered, **QUIET), 4 * n + (4 * n + TUNING_RUNS) * len(BETAS)


def coreset_smc(case, n):
    """Each particle meets every row."""
    if case.kind not in ROWS:
        return None
    return wf.coreset_smc(case.function, [case.args], particles=64 * n, **QUIET), 64 * n


def find_map(case, n):
    post = wf.find_map(case.model, starts=n, iterations=16, **QUIET)
    return post, n * post.stats["iterations"]


def laplace(case, n):
    """The Hessian takes four gradients for each coordinate."""
    post = wf.laplace(case.model, starts=1, draws=16 * n, **QUIET)
    return post, post.stats["iterations"] + 4 * len(post.stats["covariance"]) + 16 * n


def pathfinder(case, n):
    post = wf.pathfinder(case.model, paths=n, iterations=16, draws=16 * n, **QUIET)
    return post, np.sum(post.stats["iterations"]) + 32 * n


def bbvi(case, n):
    """A thousand more draws check the fit."""
    post = wf.bbvi(case.model, particles=8, iterations=4 * n, draws=8, **QUIET)
    return post, 8 * len(post.stats["elbo"]) + 1000


def rerun(method, case, n):
    return method(case.model, posterior=case.draws.resample(8 * n, seed=1), **QUIET), 8 * n


def counterfactual(case, n):
    """Each particle runs in both worlds."""
    options = {"interventions": {case.parameter: case.value}, "particles": n * case.particles}
    return wf.counterfactual(case.learner, **options, **QUIET), 2 * n * case.particles


PARTICLES = {
    "smc": partial(population, wf.smc),
    "importance": partial(population, wf.importance),
    "rejuvenate": rejuvenated,
    "smooth": smoothed,
    "particle_cascade": partial(population, wf.particle_cascade),
    "online": online,
    "pimh": partial(particle_chain, wf.pimh),
    "pmmh": pmmh,
    "particle_gibbs": partial(particle_chain, wf.particle_gibbs),
    "pgas": partial(particle_chain, wf.pgas),
    "ipmcmc": ipmcmc,
    "smc2": smc2,
}
CHAINS = {
    "mh": partial(sweeps, wf.mh),
    "mcmc": partial(sweeps, partial(wf.mcmc, kernel=wf.kernels.prior())),
    "nuts": partial(hamiltonian, partial(wf.nuts, max_depth=4)),
    "hmc": partial(hamiltonian, wf.hmc),
    "tempered_smc": tempered_smc,
    "parallel_tempering": parallel_tempering,
    "program": program,
    "coreset_smc": coreset_smc,
}
OTHERS = {
    "find_map": find_map,
    "laplace": laplace,
    "pathfinder": pathfinder,
    "bbvi": bbvi,
    "exact": exact,
    "predict": partial(rerun, wf.predict),
    "log_likelihood": partial(rerun, wf.log_likelihood),
    "counterfactual": counterfactual,
}
FAMILIES = {"particles": PARTICLES, "chains": CHAINS, "others": OTHERS}
WORKLOADS = PARTICLES | CHAINS | OTHERS
