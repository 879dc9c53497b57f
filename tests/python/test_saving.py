import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import worldfork as wf
from worldfork import dist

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
    cursor = wf.load(tmp_path / "run", tracker, wf.feed(), 1.0, keep=keep)
    assert cursor.push(1.0).posterior.names == ["drift"]


def test_a_variable_that_cannot_be_saved_is_named(tmp_path):
    def model(ys):
        seen = set()
        for y in ys:
            seen.add(y)

    with pytest.raises(wf.UnsupportedError, match="keeps a set"):
        wf.online(model, wf.feed(), particles=2).save(tmp_path / "run")
