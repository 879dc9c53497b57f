"""Sequential Monte Carlo and importance sampling."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from numbers import Integral
from typing import Any, Literal, TypedDict, Unpack

from worldfork import _core, kernels, select
from worldfork._inference import Inference, Options
from worldfork._nesting import algorithm
from worldfork._options import choice, count, instance, native_kernel, number
from worldfork.errors import OptionError
from worldfork.posterior import Posterior
from worldfork.replication import spreads_islands
from worldfork.savepoint import Kernel, Policy
from worldfork.select import Name, Sites, to_selector

Resampling = Literal["systematic", "stratified", "multinomial", "residual"]


class RunOptions(Options, total=False):
    """The options that every particle method takes."""

    particles: int
    share_prefix: bool
    policy: Policy


class ParticleOptions(RunOptions, total=False):
    """The options that `smc` and `importance` share."""

    filtered: Sites
    kernel: Kernel
    islands: int
    executor: Executor | None


class ResamplingOptions(TypedDict, total=False):
    """When and how a filter resamples."""

    resample_threshold: float
    resampling: Resampling


class MoveOptions(TypedDict, total=False):
    """How particles move after a resampling."""

    rejuvenate: _core.Kernel | int | None
    anchors: Sites | Callable[[Name], bool] | None
    lag: int | None


class _SmcOptions(ParticleOptions, ResamplingOptions, MoveOptions, total=False):
    smcp3: _core.Kernel | None
    smooth: int | None


@algorithm
@spreads_islands
def smc(
    model: Callable[..., Any],
    /,
    *args: Any,
    resample_threshold: float = _core.SmcOptions().resample_threshold,
    resampling: Resampling = "systematic",
    rejuvenate: _core.Kernel | int | None = None,
    smcp3: _core.Kernel | None = None,
    anchors: Sites | Callable[[Name], bool] | None = None,
    lag: int | None = None,
    smooth: int | None = None,
    **options: Unpack[ParticleOptions],
) -> Posterior:
    """Runs a particle filter on `model(*args)`, reweighting at each observation.

    The estimate of the evidence, `exp(post.log_evidence)`, is unbiased.

    Args:
        model: A function, or the result of `compile`.
        *args: Its arguments, which it must not change.
        resample_threshold: Resample when the effective sample size falls below this share of the
            particles: 0 is never and 1 is at every barrier.
        resampling: The resampling scheme.
        rejuvenate: A kernel from `wf.kernels`, which moves each particle after each resampling;
            or a number of steps that each propose one latent from its own distribution.
        smcp3: A `wf.kernels.smcp3`, which moves and reweights each particle at each barrier.
        anchors: The latents that may move: names, a selector or a function of the address. All by
            default.
        lag: Move only latents that were reached within this many last barriers.
        smooth: Give this many equally weighted runs, drawn by backward sampling, in place of the
            particles. Their early sites stay diverse where the particles share a few ancestors.

    Keyword Args:
        particles: How many runs to keep going; 1,000 by default.
        keep: The sites that the result holds, as names or a selector. All by default; `()` is none.
        filtered: The sites to summarise given the data so far; True is all, and the default none.
        share_prefix: Run the code before the first site once for all particles. That code must
            not be random.
        policy: A `savepoint.Policy` of constraints, interventions and proposals.
        kernel: `kernel(site, trace, rng)` gives a latent's value and its log p - log q, or None to
            leave it alone. It needs the worlds engine.
        seed: Whatever `numpy.random.default_rng` takes.
        threads: An upper limit, by default the processors available. It never changes the result.
        islands: Run this many independent filters, each of `particles`, and weight them by their
            evidence. The combined estimate is unbiased too.
        executor: A `concurrent.futures` executor for the islands. It never changes the result.
        progress: True or False for a bar on stderr, by default shown on long runs; or a function
            of the barriers passed and their total.
        engine: "graph", "worlds", or by default the graph if the model can be recorded.
        limits: Bounds on sites, memory and more.
        world: A `wf.worlds.World`, of which each run gets its own copy.
        budget: What `wf.spend` may charge: amounts by name, or a `wf.worlds.Budget`.
    """
    given = {**options, "resample_threshold": resample_threshold, "resampling": resampling}
    given |= {"rejuvenate": rejuvenate, "smcp3": smcp3, "anchors": anchors, "lag": lag}
    given["smooth"] = smooth
    return run_filters(_core.smc, model, args, given, _SmcOptions)


@algorithm
@spreads_islands
def importance(
    model: Callable[..., Any], /, *args: Any, **options: Unpack[ParticleOptions]
) -> Posterior:
    """Weights independent runs of `model(*args)`, drawn from its priors and proposals.

    It takes the keyword options of `smc`, and never resamples.
    """
    return run_filters(_core.importance, model, args, options, ParticleOptions)


def _policy(policy: Policy | None, kernel: Kernel | None) -> Policy:
    if policy is None:
        return Policy(kernel=kernel)
    if kernel is not None:
        raise OptionError("give the kernel inside the policy: Policy(..., kernel=kernel)")
    return instance("policy", policy, Policy, "a wf.savepoint.Policy")


def _set_moves(native: _core.SmcOptions, options: Mapping[str, Any]) -> bool:
    """Whether there are any."""
    rejuvenate, smcp3 = options.get("rejuvenate"), options.get("smcp3")
    if isinstance(rejuvenate, Integral):
        steps = count("rejuvenate", int(rejuvenate), least=0)
        rejuvenate = kernels.repeat(kernels.prior(scan="random"), steps) if steps else None
    for name, kernel in (("rejuvenate", rejuvenate), ("smcp3", smcp3)):
        if kernel is not None:
            setattr(native, name, native_kernel(name, kernel))
    if (anchors := options.get("anchors")) is not None:
        if callable(anchors) and not isinstance(anchors, _core.Selector):
            native.anchors = select.where(lambda name, kind: kind == "sample" and anchors(name))
        else:
            native.anchors = to_selector(anchors)
    if (lag := options.get("lag")) is not None:
        native.lag = count("lag", lag)
    return rejuvenate is not None or smcp3 is not None


def run_filters(
    method: Callable[..., _core.Posterior],
    model: Callable[..., Any],
    args: tuple[Any, ...],
    options: Mapping[str, Any],
    allowed: Any,
    *own: object,
) -> Posterior:
    """Runs a native particle method. `allowed` is the TypedDict of its options."""
    with Inference(method.__name__, model, args, options, allowed) as run:
        return run_native(method, run, *own)


def run_native(method: Callable[..., _core.Posterior], run: Inference, *own: object) -> Posterior:
    """Calls `method` with the options of its filters, and then with its `own`."""
    options = run.options
    native = _core.SmcOptions()
    if "resample_threshold" in options:
        native.resample_threshold = number("resample_threshold", options["resample_threshold"])
    if "resampling" in options:
        native.resampling = choice("resampling", options["resampling"], _core.Resampling)
    native.particles = count("particles", options.get("particles", native.particles))
    if (smooth := options.get("smooth")) is not None:
        native.smooth = count("smooth", smooth)
    moves = _set_moves(native, options)
    run.configure(native)
    if (filtered := options.get("filtered")) is not None:
        native.filtered = to_selector(filtered)
    native.share_prefix = bool(options.get("share_prefix"))
    if options.get("policy") is not None or options.get("kernel") is not None:
        native.policy = policy = _policy(options.get("policy"), options.get("kernel"))
        if policy._has_kernel:
            run.need_concrete_values("a kernel")
    return run.deliver(method(run.prepare(moves=moves).native, native, run.progress, *own))
