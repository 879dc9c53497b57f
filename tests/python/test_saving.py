import collections
import dataclasses
import datetime
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import worldfork as wf
from worldfork import dist
from worldfork._live import frames, transform
from worldfork._live.catalogue import Catalogue
from worldfork.native import NativeModel
from worldfork.rewrite.source import CodeTable

ENGINES = ["graph", "worlds"]
DATA = [0.4, -0.3, np.nan, 0.9, 2.0, 1.4, 0.2, -0.5]
SAVED = Path(__file__).parent / "saved"


def tracker(ys, noise):
    """The files in `saved` are of this function: its code must stay as it is."""
    drift = wf.sample("drift", dist.Normal(0.0, 0.5))
    x = 0.0
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Normal(x + drift, 1.0))
        wf.observe(("y", t), dist.Normal(x, noise), y)


def jumps(noise):
    x = wf.sample(("x", 0), dist.Normal(np.zeros(2), 1.0))
    for t in range(1, 9):
        wf.stream(("y", t), dist.Normal(x.sum(), noise))
        x = wf.sample(("x", t), dist.Normal(x, 0.5))
        wf.require(x[0] < 1.5)
    return {"last": x, "label": "end"}


def pushed(cursor, values):
    for value in values:
        cursor = cursor.push(value)
    return cursor


def start(engine="graph", **options):
    return wf.online(tracker, wf.feed(), 1.0, particles=40, engine=engine, seed=1, **options)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("lag", [None, 2])
@pytest.mark.parametrize(("model", "args"), [(tracker, (wf.feed(), 1.0)), (jumps, (1.0,))])
def test_a_restored_run_is_the_unbroken_one(model, args, lag, engine, tmp_path):
    options = {"particles": 21, "filtered": True, "lag": lag, "engine": engine, "seed": 2}
    whole = pushed(wf.online(model, *args, resample_threshold=0.8, **options), DATA).posterior
    cursor = wf.online(model, *args, resample_threshold=0.8, **options)
    for part in ([], DATA[:1], DATA[1:5], DATA[5:]):
        pushed(cursor, part).save(tmp_path / "run")
        cursor = wf.load(tmp_path / "run", model, *args)
    post = cursor.posterior
    assert cursor.pushes == len(DATA)
    assert post.log_evidence == whole.log_evidence
    assert post.stats == whole.stats
    assert np.array_equal(post.weights, whole.weights)
    for name in whole.names:
        assert np.array_equal(post[name], whole[name])
        assert np.array_equal(post.filtered.mean(name), whole.filtered.mean(name))
    if model is jumps:
        assert np.array_equal(post.returns["last"], whole.returns["last"])


def test_another_process_goes_on(tmp_path):
    cursor = pushed(start(), DATA[:4])
    cursor.save(tmp_path / "run")
    script = (
        "import sys, worldfork as wf; sys.path.insert(0, sys.argv[1]); import test_saving as t;"
        "print(wf.load(sys.argv[2], t.tracker, wf.feed(), 1.0).push(0.5).log_evidence)"
    )
    command = [sys.executable, "-c", script, str(SAVED.parent), str(tmp_path / "run")]
    assert float(subprocess.check_output(command)) == cursor.push(0.5).log_evidence


@pytest.mark.parametrize("engine", ENGINES)
def test_format_1_still_opens(engine):
    """The files hold 200 particles after DATA[:4], with lag=2 and filtered="drift"."""
    cursor = wf.load(SAVED / f"cursor_1_{engine}.npz", tracker, wf.feed(), 1.0)
    assert (cursor.pushes, cursor.engine) == (4, engine)
    before = cursor.posterior
    assert before["x"].shape == (200, 2)
    assert before.filtered.mean("drift").shape == (4,)
    # With the next value missing, x moves by its drift and unit noise.
    after = cursor.push(None).posterior
    assert after.log_evidence == pytest.approx(before.log_evidence)
    moves = after[("x", 4)] - after[("x", 3)] - after["drift"]
    assert (moves.mean(), moves.std()) == pytest.approx((0, 1), abs=4 / np.sqrt(200))


def header_of(path):
    with np.load(path) as archive:
        return json.loads(archive["header"].tobytes())


def test_a_file_speaks_of_the_model_alone(tmp_path):
    pushed(start(), DATA[:2]).save(tmp_path / "run")
    (run,) = header_of(tmp_path / "run")["runs"]
    (frame,) = run["frames"]
    assert (frame["function"], frame["position"]) == ("model", "body[2]")
    assert frame["variables"].keys() == {"@body[2]", "drift", "noise", "x"}


def test_files_open_whatever_the_rewriter_numbers(tmp_path, monkeypatch):
    """With every call a point, the points and the temporaries have other numbers."""
    cursor = pushed(wf.online(nesting, particles=2), DATA[:2])
    cursor.save(tmp_path / "run")
    expected = pushed(cursor, DATA[3:]).log_evidence
    monkeypatch.setattr(transform, "_may_wait", lambda callee: callee is not range)
    monkeypatch.setattr(frames._rewriter, "_outcomes", CodeTable())
    assert pushed(wf.load(tmp_path / "run", nesting), DATA[3:]).log_evidence == expected


def nesting():
    """`cursor_1_nesting.npz` is of this function: its code must stay as it is."""
    total = abs(-1.0)

    def take(name):
        nonlocal total
        total += 0.5 * total - wf.stream(name, dist.Normal(total, 9.0))
        return total

    for t in range(9):
        total = float(total) + sum([total * take(("y", t, k)) / 9 for k in range(3)]) / 9


def test_a_file_that_waits_inside_expressions_still_goes_on():
    """It holds two particles after DATA[:2]."""
    restored = pushed(wf.load(SAVED / "cursor_1_nesting.npz", nesting), DATA[3:])
    whole = pushed(wf.online(nesting, particles=2), DATA[:2] + DATA[3:])
    assert restored.log_evidence == pytest.approx(whole.log_evidence, rel=1e-12)


def test_a_file_of_smc2_still_goes_on():
    """It holds 30 filters of 4 particles after DATA[:4], with parameter_threshold=1."""
    cursor = wf.load(SAVED / "smc2_1.npz", tracker, wf.feed(), 1.0)
    before = cursor.posterior
    assert before["x"].shape == (30, 4)
    after = cursor.push(None).posterior
    assert after.log_evidence == pytest.approx(before.log_evidence)
    assert not set(after["drift"]) <= set(before["drift"])


def test_another_model_is_refused(tmp_path):
    def shifted(ys, noise):
        drift = wf.sample("drift", dist.Normal(0.0, 0.5))
        x = 0.0
        for t, y in enumerate(ys):
            x = wf.sample(("x", t), dist.Normal(x - drift, 1.0))
            wf.observe(("y", t), dist.Normal(x, noise), y)

    pushed(start(), DATA).save(tmp_path / "run")
    for model, noise in [(shifted, 1.0), (tracker, 2.0), (tracker, np.ones(1))]:
        with pytest.raises(wf.ModelError, match="another model"):
            wf.load(tmp_path / "run", model, wf.feed(), noise)


def test_a_damaged_file_is_refused(tmp_path):
    file = tmp_path / "run"
    pushed(start(), DATA).save(file)
    whole = file.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in (400, len(whole) - 400)]
    for damaged in [b"", b"text", whole[:-30], whole[100:], *flipped]:
        file.write_bytes(damaged)
        with pytest.raises(wf.DataError, match="damaged"):
            wf.load(file, tracker, wf.feed(), 1.0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header: header.update(version=2), "newer worldfork"),
        (lambda header: header["settings"].update(particles=41), "damaged"),
        (lambda header: header["settings"].update(particles=10**9), "damaged"),
        (lambda header: header["weights"].update(resampled="no"), "damaged"),
        (lambda header: header.pop("runs"), "damaged"),
    ],
)
def test_a_header_that_does_not_fit_is_refused(change, message, tmp_path):
    file = tmp_path / "run.npz"
    pushed(start(), DATA).save(file)
    with np.load(file) as archive:
        header, numbers = json.loads(archive["header"].tobytes()), archive["numbers"]
    change(header)
    np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), numbers=numbers)
    with pytest.raises(wf.DataError, match=message):
        wf.load(file, tracker, wf.feed(), 1.0)


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("no space")

    cursor = start()
    cursor.save(tmp_path / "run")
    cursor = cursor.push(1.0)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        cursor.save(tmp_path / "run")
    assert [file.name for file in tmp_path.iterdir()] == ["run"]
    assert wf.load(tmp_path / "run", tracker, wf.feed(), 1.0).pushes == 0


def test_a_selector_is_given_again(tmp_path):
    keep = wf.select.name("drift")
    start(keep=keep).save(tmp_path / "run")
    with pytest.raises(wf.OptionError, match="keep was a selector"):
        wf.load(tmp_path / "run", tracker, wf.feed(), 1.0)
    with pytest.raises(wf.OptionError, match="keep is not the one"):
        wf.load(tmp_path / "run", tracker, wf.feed(), 1.0, keep=wf.select.name("x"))
    keep = wf.select.name("drift")
    cursor = wf.load(tmp_path / "run", tracker, wf.feed(), 1.0, keep=keep, threads=1)
    assert cursor.push(1.0).posterior.names == ["drift"]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("option", ["keep", "filtered", "policy", "anchors"])
def test_a_name_that_no_run_reaches_is_reported(option, engine, tmp_path):
    def restored(name):
        policy = wf.savepoint.Policy(constrain={name: 0.1})
        again = {"policy": policy} if option == "policy" else {}
        options = {option: name} | again | ({"rejuvenate": 1} if option == "anchors" else {})
        start(engine, **options).save(tmp_path / "run")
        return wf.load(tmp_path / "run", tracker, wf.feed(), 1.0, **again).push(0.1)

    for name in ("drift", "x"):
        assert not restored(name).posterior.warnings
    with pytest.warns(wf.InferenceWarning, match=f"{option} names 'drfit'"):
        assert restored("drfit").posterior.warnings


def test_a_variable_that_cannot_be_saved_is_named(tmp_path):
    def model(ys):
        seen = set()
        for y in ys:
            seen.add(y)

    with pytest.raises(wf.UnsupportedError, match="keeps a set"):
        wf.online(model, wf.feed(), particles=2).save(tmp_path / "run")


def carrying(ys, option):
    for t, y in enumerate(ys):
        wf.observe(("y", t), dist.Normal(wf.sample(("x", t), dist.Normal(0.0, 1.0)), 1.0), y)


def with_private_scale(scale):
    class Options:
        _scale = scale

    return Options()


@pytest.mark.parametrize(
    "make",
    [
        lambda i: stats.norm(0, 1 + i),
        lambda i: (stats.norm, stats.laplace)[i](0, 1),
        lambda i: dist.Truncated(dist.Normal(np.arange(2000) == 900 + i, 1.0), low=0.0),
        lambda i: (np.exp, np.log)[i],
        lambda i: (dist.Normal, dist.Laplace)[i],
        lambda i: collections.deque([i]),
        lambda i: pd.DataFrame([[1.0, 2.0]], columns=[["a", "b"], ["b", "a"]][i]),
        lambda i: {("x", i): 1.0},
        lambda i: datetime.date(2020 + i, 1, 1),
        lambda i: slice(i),
        with_private_scale,
        lambda i: sparse.csr_array(np.eye(2) * (1 + i)),
        lambda i: pd.Series([1.0, 2.0], index=[i, 5]),
        lambda i: pd.Categorical([i]),
        lambda i: bytearray([i]),
        lambda i: collections.UserDict(rate=i),
        lambda i: (wf.feed(), [])[i],
        lambda i: NativeModel((min, max)[i], "models", wf._core.version),
    ],
)
def test_an_equal_argument_is_taken_and_another_refused(make, tmp_path):
    wf.online(carrying, wf.feed(), make(0), particles=2).save(tmp_path / "run")
    assert wf.load(tmp_path / "run", carrying, wf.feed(), make(0)).pushes == 0
    with pytest.raises(wf.ModelError, match="another model"):
        wf.load(tmp_path / "run", carrying, wf.feed(), make(1))


def test_a_copy_of_an_argument_is_the_same_argument(tmp_path):
    data = np.ones(3)
    wf.online(carrying, wf.feed(), (data, data), particles=2).save(tmp_path / "run")
    assert wf.load(tmp_path / "run", carrying, wf.feed(), (data, data.copy())).pushes == 0


def test_the_values_of_a_changed_model_count(tmp_path):
    args = wf.feed(), 1.0
    wf.online(wf.fix(tracker, {"drift": 0.1}), *args, particles=2).save(tmp_path / "run")
    assert wf.load(tmp_path / "run", wf.fix(tracker, {"drift": 0.1}), *args).pushes == 0
    for other in wf.fix(tracker, {"drift": 0.2}), wf.condition(tracker, {"drift": 0.1}):
        with pytest.raises(wf.ModelError, match="another model"):
            wf.load(tmp_path / "run", other, *args)


@dataclasses.dataclass(frozen=True)
class Decay:
    """`cursor_1_varied.npz` is of this class and the next three: their code must stay as it is."""

    rate: float

    def of(self, values):
        return [self.rate * value for value in values]


class Pair(NamedTuple):
    levels: list
    recent: collections.deque


def advance(pair, row, decay):
    y, offset = row
    if len(pair.levels) != 2:
        raise ValueError(f"{len(pair.levels):>{3}} levels")
    levels = [level + offset for level in decay.of(pair.levels)]
    pair.recent.append(y)
    with wf.scope("gauge"):
        wf.observe("y", dist.Normal(sum(levels), 1 + sum(v * v for v in pair.recent)), y)
    return Pair(levels, pair.recent), None


def varied(rows, decay, prior, link):
    first = link(wf.sample("first", prior))
    start = Pair([first, 1.0], collections.deque(maxlen=2))
    wf.scan(lambda pair, row: advance(pair, row, decay), start, rows)


VARIED = Decay(0.9), dist.Delta(0.5), np.exp
ROWS = [(0.4, 0.1), (-0.3, 0.2), (0.9, -0.1), (2.0, 0.0), (1.4, 0.3)]


def test_a_file_of_helpers_classes_and_a_scan_still_goes_on():
    """It holds two particles after ROWS[:3], and was written by Python 3.11."""
    restored = pushed(wf.load(SAVED / "cursor_1_varied.npz", varied, wf.feed(), *VARIED), ROWS[3:])
    whole = pushed(wf.online(varied, wf.feed(), *VARIED, particles=2), ROWS)
    assert restored.log_evidence == pytest.approx(whole.log_evidence, rel=1e-12)


def test_the_methods_that_python_writes_are_no_part_of_a_model():
    """They have no source, and their bytecode differs between versions."""
    names = Catalogue(varied, VARIED).objects
    assert [name for name in names if name.startswith("args[0]:class.") and "_" in name] == []
    assert "args[0]:class.of" in names
