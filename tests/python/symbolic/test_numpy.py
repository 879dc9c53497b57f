"""Each supported function gives on the graph engine what NumPy gives for the same values."""

import copy
import math

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.special

import worldfork as wf
from worldfork import dist
from worldfork._symbolic.ufuncs import UFUNCS

TABLE = np.arange(12.0).reshape(3, 4) ** 1.5
LATENTS = {
    "s": (dist.Normal(0, 1), None),
    "p": (dist.Uniform(0.05, 0.95), None),
    "k": (dist.DiscreteUniform(-3, 2), None),
    "b": (dist.Bernoulli(0.5), None),
    "c": (dist.Bernoulli(0.5), None),
    "v": (dist.Normal(0, 1), 4),
    "u": (dist.Uniform(0.05, 0.95), 4),
    "j": (dist.DiscreteUniform(-2, 1), 2),
    "m": (dist.Normal(0, 1), (3, 4)),
    "q": (dist.Normal(0, 1), (3, 3)),
    "t": (dist.Normal(0, 1), (2, 3, 4)),
}
NAMES = {"np": np, "wf": wf, "math": math, "copy": copy, "pd": pd, "scipy": scipy, "TABLE": TABLE}


def run(source, values):
    """The value of the last of the statements in `source`."""
    *statements, last = source.split("; ")
    scope = NAMES | values
    exec("\n".join(statements), scope)
    return eval(last, scope)


def compare(source, reference=None):
    used = {
        name: law for name, law in LATENTS.items() if name in compile(source, "", "exec").co_names
    }

    def model():
        return run(source, {n: wf.sample(n, d, shape=shape) for n, (d, shape) in used.items()})

    post = wf.importance(model, particles=6, seed=1, engine="graph")
    for lane in range(6):
        draws = {name: post[name][lane].copy() for name in used}
        values = {name: x if x.ndim else x.item() for name, x in draws.items()}
        with np.errstate(all="ignore"):
            expected = np.array(np.array(run(reference or source, values)).tolist())
        assert post.returns[lane].shape == expected.shape
        assert post.returns.dtype.kind == expected.dtype.kind
        np.testing.assert_allclose(post.returns[lane], expected, rtol=1e-9, atol=1e-11)


def cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(" ¦ ")]


OPERATORS = """
    s + 2 ¦ 2 - s ¦ s * k ¦ k / 2 ¦ 7 // p ¦ k // 2 ¦ k % 2 ¦ s % -0.3 ¦ p ** s ¦ k ** 2 ¦ 2.0 ** k
    2 ** b ¦ (b + 1) ** -1 ¦ -k ¦ +s ¦ abs(k) ¦ ~k ¦ list(divmod(s, 0.3)) ¦ list(divmod(5, p))
    s < p ¦ s <= 0 ¦ k > 0 ¦ 0 >= k ¦ k == 1 ¦ k != b ¦ b & c ¦ b | c ¦ b ^ c ¦ (s > 0) & (p > 0.5)
    (s > 0) + (p > 0.5) ¦ -(s > 0) ¦ (np.exp(s) > 1) + (p > 0.5) ¦ ~(np.exp(s) > 1) ¦ ~(v > 0)
    (v > 0) + (u > 0.5) ¦ (v > 0) * (u > 0.5) ¦ (v > 0) * 2 ¦ s + (s == None) + (s != "a")
    math.floor(s) ¦ math.ceil(s) ¦ math.trunc(s) ¦ round(s) ¦ round(s, 2) ¦ sum(v) ¦ len(m) * s
    np.float64(2) * s ¦ np.int32(2) * k ¦ TABLE * s ¦ s * TABLE ¦ m + v ¦ v + [1, 2, 3, 4]
    [s, 1, 2, p] * v ¦ v * range(4) ¦ TABLE @ v ¦ m @ v ¦ m.T @ m ¦ v @ v ¦ q @ t ¦ [1, 2, 3] @ m
    pd.Series([1.0, 2.0]) * s ¦ (s + pd.Series([1, 2])).to_numpy() ¦ pd.DataFrame(TABLE) @ v
    np.array([s, p]) * 2 ¦ np.exp(np.array([s, p])) ¦ np.array([[1, s], [p, 2]]) @ v[:2]
    np.asarray(v).sum() ¦ copy.deepcopy([v, u]) ¦ v.tolist() ¦ m.item(5) ¦ np.zeros(4, np.uint8) + v
"""
INDEXING = """
    v[1] ¦ v[-1] ¦ v[np.int8(2)] ¦ m[1] ¦ m[1, -2] ¦ m[:, 1] ¦ m[::-1, 1:3] ¦ t[..., 0] ¦ v[None, :]
    v[[0, 0, 3]] ¦ m[TABLE > 5] ¦ t[[0, 1], :, [1, 2]] ¦ v[4:] ¦ m[1][2] ¦ m.T[1:][0] ¦ list(m)
    v[k] ¦ m[k] ¦ m[:, k] ¦ m[k, b] ¦ t[..., k] ¦ t[b, 1:, None, k] ¦ v[j] ¦ m[j] ¦ m[j, k]
    m[j, [0, 3]] ¦ t[j, :, j] ¦ t[:, j[:, None], j] ¦ m[k][b] ¦ m[k][1:] ¦ m.T[k] ¦ v[[b, k]]
    np.take(m, j, axis=1) ¦ np.take(m, k) ¦ np.take_along_axis(TABLE[:2], j[:, None], 1)
    v[np.argmax(u)] ¦ v[(v > 0).sum() - 1]
"""
WRITES = """
    w = v; v += 1; w ¦ w = v[1:]; v *= s; w ¦ w = m.T; w[0] -= 1; m ¦ v[1:] += u[:3]; v
    m[1][2] = s; m ¦ w = v[[0, 1]]; w += 1; v ¦ w = v.copy(); w /= 2; v ¦ w = s; s += 1; w
    w = m.ravel(); w **= 2; m ¦ w = m.T.ravel(); w += 1; m ¦ w = m.flatten(); w += 1; m
    v[k] = s; v ¦ m[k] += 1; m ¦ w = m[k]; m += 1; w ¦ v[v > 0] = 0; v ¦ j[0] = 2.7 * p; j
    w = np.zeros(4); w += v; w *= s; w ¦ w = np.zeros_like(v); w[2] = s; w ¦ np.exp(v, out=u); u
    w = np.array([s, p]); x = w; w += v[:2]; x
    v.fill(s); v ¦ v.sort(); v ¦ w = v[::-1]; v[:] = w; w ¦ q @= q; q ¦ w = +v; w += 1; v
"""
SHAPES = """
    m.reshape(2, -1) ¦ m.reshape((4, 3), order="F") ¦ np.ravel(m) ¦ t.transpose(1, 0, 2) ¦ t.mT
    np.squeeze(m[:1]) ¦ np.expand_dims(s, 0) ¦ np.broadcast_to(v, (2, 4)) ¦ np.delete(v, 1)
    np.resize(v, 6) ¦ t.swapaxes(0, 2) ¦ np.moveaxis(t, 0, -1) ¦ m.diagonal(1) ¦ np.flip(t, 1)
    np.fliplr(m) ¦ np.flipud(m) ¦ np.roll(m, 1, axis=1) ¦ np.rot90(m) ¦ np.tile(v, (2, 2))
    np.repeat(s, 3) ¦ v.repeat([1, 0, 2, 1]) ¦ np.split(v, 2) ¦ np.array_split(v, 3)[0]
    np.hsplit(m, 2) ¦ np.vsplit(m, 3) ¦ np.atleast_1d(s) ¦ np.atleast_2d(v) ¦ np.atleast_3d(m)
    np.concatenate([[s, 1], v]) ¦ np.concatenate((m, TABLE), axis=1) ¦ np.stack([v, u], -1)
    np.stack([s, 1, k]) ¦ np.hstack([s, v]) ¦ np.vstack([m, v]) ¦ np.dstack([m, m]) ¦ np.diag(v)
    np.column_stack([v, u]) ¦ np.block([[q, m], [np.ones(3), v]]) ¦ np.append(v, s) ¦ np.diag(q)
    np.insert(v, 1, s) ¦ np.pad(v, 2) ¦ np.pad(m, 1, "edge") ¦ np.pad(v, 1, constant_values=s)
    np.diagflat(j) ¦ np.tril(m) ¦ np.triu(q, 1) ¦ np.ones_like(j) ¦ np.full_like(v, s) ¦ np.copy(v)
    list(np.broadcast_arrays(v, m)) ¦ v.astype(int) ¦ j.astype(float) ¦ j.astype(bool)
    s * np.size(m) * np.ndim(m) * np.shape(m)[0] ¦ np.lib.stride_tricks.sliding_window_view(v, 2)
"""
REDUCTIONS = """
    (m > 0).sum(0) ¦ np.sum(m, where=m > 0) ¦ np.sum(s) ¦ v[4:].sum() ¦ j.max() ¦ (v > 0).min()
    np.any(m > 1, 0) ¦ (m > -1).all(1) ¦ np.count_nonzero(j) ¦ m.argmax(1) ¦ np.argmin(m)
    np.argmax(j) ¦ m.std(0, ddof=1) ¦ np.average(m, 1, u) ¦ m.cumsum() ¦ np.cumsum(t, 1)
    np.cumsum(v > 0) ¦ np.cumprod(m, 1) ¦ np.diff(m, 2) ¦ np.diff(m, axis=0, prepend=0)
    np.trapezoid(m, u) ¦ np.sort(m, 0) ¦ np.argsort(m) ¦ np.sort(j) ¦ np.add.reduce(m)
    np.logaddexp.reduce(m, axis=1) ¦ np.maximum.accumulate(m, 1) ¦ np.subtract.outer(v, m)
    np.where(v > 0, v, 0) ¦ np.where(b, 1, 2) ¦ np.where(s > 0, True, v > 0) ¦ np.clip(v, -p, p)
    v.clip(min=0) ¦ np.select([v > 1, v > 0], [u, s], -1) ¦ np.round(v, 1) ¦ np.polyval(v, u)
    np.nan_to_num(np.log(v)) ¦ np.isclose(v, u, atol=1) ¦ np.linspace(s, p, 5) ¦ np.invert(j)
    np.searchsorted([-1, 0, 1], v) ¦ np.interp(v, [-1, 0, 0.5], u[:3]) ¦ np.bitwise_and(b, c)
    np.bitwise_or(b, c) ¦ np.bitwise_xor(b, c) ¦ list(np.divmod(v, u))
"""
LINEAR_ALGEBRA = """
    np.dot(m, v) ¦ np.dot(s, v) ¦ np.dot(q, t) ¦ np.inner(m, m) ¦ np.vdot(m, m) ¦ np.outer(v, j)
    np.kron(q, m) ¦ np.tensordot(t, m) ¦ np.tensordot(t, q, ([1], [0])) ¦ q.trace()
    np.convolve(v, u[:2]) ¦ np.convolve(v, u, "same") ¦ np.convolve(u[:3], v, "valid")
    np.einsum("ij,jk->ki", q, m) ¦ np.einsum("ii", q) ¦ np.einsum("ii->i", q) ¦ np.einsum("ji", m)
    np.einsum("...j,j", t, v) ¦ np.einsum("i,ij,j->", v[:3], TABLE, u)
    np.einsum("bij,bij->b", t, t) ¦ np.vecdot(m, v)
    np.linalg.norm(m) ¦ np.linalg.norm(v, 1) ¦ np.linalg.norm(m, np.inf, 0) ¦ np.linalg.norm(v, 3)
    np.linalg.cholesky(m @ m.T) ¦ np.linalg.cholesky(t @ t.mT, upper=True) ¦ np.linalg.inv(q)
    np.linalg.solve(q, v[:3]) ¦ np.linalg.solve(q, t) ¦ np.linalg.solve(np.eye(4) * 2, v)
    np.linalg.det(t[..., :3]) ¦ list(np.linalg.slogdet(q)) ¦ np.linalg.matrix_power(q, 5)
"""


@pytest.mark.parametrize(
    "source",
    cases(OPERATORS + INDEXING[1:] + WRITES[1:] + SHAPES[1:] + REDUCTIONS[1:] + LINEAR_ALGEBRA[1:]),
)
def test_as_numpy(source):
    compare(source)


@pytest.mark.parametrize(
    "name", ["sum", "prod", "max", "min", "ptp", "mean", "var", "std", "median"]
)
@pytest.mark.parametrize("options", ["", "axis=1", "axis=(0, -1), keepdims=True"])
def test_reduction(name, options):
    compare(f"np.{name}(t, {options})")


@pytest.mark.parametrize(
    "name", sorted(set(UFUNCS) - {"invert", "divmod"} - {n for n in UFUNCS if "bitwise" in n})
)
def test_ufunc(name):
    function = f"np.{name}" if hasattr(np, name) else f"scipy.special.{name}"
    unary = eval(function, NAMES).nin == 1
    calls = ["(v)", "(u)", "(u + 1)"] if unary else ["(v, u)", "(u, v)", "(0.5, v)"]
    if name == "betaln":
        calls = ["(u, p)"]
    compare("[" + ", ".join(function + call for call in calls) + "]")


MATH = {
    "wf.math.logsumexp(m * 500)": "scipy.special.logsumexp(m * 500)",
    "wf.math.logsumexp([s, p], 0, keepdims=True)": "scipy.special.logsumexp([s, p], keepdims=True)",
    "wf.math.softmax(m * 500)": "scipy.special.softmax(m * 500, -1)",
    "wf.math.log_softmax(m, 0)": "scipy.special.log_softmax(m, 0)",
    "wf.math.softplus(v * 500)": "np.logaddexp(0, v * 500)",
    "np.linalg.inv(wf.math.array([[s, 1], [0, p]]))": "np.linalg.inv([[s, 1], [0, p]])",
    "wf.math.take(TABLE, k)": "TABLE[k]",
    "wf.math.take(TABLE, j, axis=1)": "TABLE[:, j]",
    "wf.math.take([s, 2.0], s > 0)": "[s, 2.0][s > 0]",
    "wf.math.take([3, 4], s > 0)": "[3, 4][s > 0]",
    "wf.math.solve_triangular(q, m, lower=True)": "scipy.linalg.solve_triangular(q, m, lower=True)",
    "wf.math.solve_triangular(q, v[:3], lower=False)": "scipy.linalg.solve_triangular(q, v[:3])",
    "wf.math.cho_solve(q, m)": "scipy.linalg.cho_solve((q, True), m)",
    **{
        f"wf.math.{name}({operands})": f"scipy.special.{name}({operands})"
        for names, operands in (
            ("expit log_expit logit gammaln digamma erf erfc ndtr log_ndtr ndtri", "u"),
            ("betaln xlogy xlog1py", "p, u"),
        )
        for name in names.split()
    },
}


@pytest.mark.parametrize(("source", "reference"), MATH.items())
def test_math(source, reference):
    compare(source, reference)


@pytest.mark.parametrize("seed", range(30))
def test_random_programs_of_views_and_writes(seed):
    rng = np.random.default_rng(seed)
    derived = ["{}.T", "{}[::-1]", "{}[:, ::-1]", "{}.copy()", "{}[[2, 0, 1]]", "np.tanh({})", "{}"]
    writes = ["{} += s", "{}[1] *= 2", "{}[:, k] = p", "{}[0, 1:] -= v[:2]", "{}[b][2] = 0"]
    statements, names = [], ["q"]
    for _ in range(8):
        if rng.random() < 0.5:
            statements.append(rng.choice(writes).format(rng.choice(names)))
        else:
            statements.append(f"x{len(names)} = " + rng.choice(derived).format(rng.choice(names)))
            names.append(f"x{len(names)}")
    compare("; ".join([*statements, f"[{', '.join(names)}]"]))
