"""Whatever is done to a saved file, loading it gives a run or an error of this library."""

import contextlib
import json
import random
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import test_resuming
import test_saving
import worldfork as wf
from test_saving import SAVED

pytestmark = pytest.mark.filterwarnings("ignore")
MODELS = {
    "chains_1_mh": (test_resuming.tracker, test_resuming.YS),
    "chains_1_nuts": (test_resuming.tracker, test_resuming.YS),
    "chains_1_pgas": (test_resuming.tracker, test_resuming.YS),
    "chains_1_pmmh": (test_resuming.tracker, test_resuming.YS),
    "cursor_1_graph": (test_saving.tracker, wf.feed(), 1.0),
    "cursor_1_worlds": (test_saving.tracker, wf.feed(), 1.0),
    "cursor_1_nesting": (test_saving.nesting,),
    "cursor_1_varied": (test_saving.varied, wf.feed(), *test_saving.VARIED),
    "smc2_1": (test_saving.tracker, wf.feed(), 1.0),
}
NUMBERS = [0, -1, 1, 2, 0.5, 10**9, 10**12, 2**63, 10**30, np.nan, np.inf, -np.inf]
OTHERS = [None, True, "", "x", [], {}, [[]], ["shared", 0], [10**9, 0]]


def places(node, rng):
    """Those on one random path down the header."""
    while isinstance(node, list | dict) and node:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        yield node, key
        node = node[key]


def damage(path, rng):
    if rng.random() < 0.1:
        data = bytearray(path.read_bytes())
        at = rng.choice([rng.randrange(200), -rng.randrange(1, 200)])  # the archive's own records
        data[at] = rng.randrange(256)
        return path.write_bytes(data)
    with np.load(path) as archive:
        header, numbers = json.loads(archive["header"].tobytes()), archive["numbers"]
    if rng.random() < 0.2 and len(numbers):
        numbers[rng.randrange(len(numbers))] = rng.choice(NUMBERS)
    else:
        paths = sorted((list(places(header, rng)) for _ in range(rng.choice([1, 8]))), key=len)
        node, key = rng.choice([paths[-1][-1], rng.choice(paths[-1])])
        donor, at = rng.choice(paths[0])
        node[key] = rng.choice([*NUMBERS, *OTHERS, *[json.loads(json.dumps(donor[at]))] * 4])
        if rng.random() < 0.1:
            del node[key]
    with path.open("wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), numbers=numbers)


def go_on(name, path):
    """Loads a file, and uses the run."""
    run = wf.load(path, *MODELS[name])
    if name.startswith("chains"):
        return getattr(wf, run.method)(*MODELS[name], resume=run, draws=2).weights, run.summary()
    item = test_saving.ROWS[3] if "varied" in name else 0.5
    return run.fork().push(item).posterior.weights, run.posterior.summary()


def survives_damage(seed):
    """A file as this version writes it is refused after any change that matters."""
    name = list(MODELS)[seed % len(MODELS)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "run.npz"
        wf.load(SAVED / f"{name}.npz", *MODELS[name]).save(path)
        intact = path.read_bytes()
        damage(path, random.Random(seed))
        try:
            found = go_on(name, path)
        except wf.DataError:
            return
        path.write_bytes(intact)
        np.testing.assert_array_equal(found[0], go_on(name, path)[0])


def test_a_changed_file_is_refused():
    for seed in range(5 * len(MODELS)):
        survives_damage(seed)


@pytest.mark.parametrize("name", MODELS)
def test_one_without_a_checksum_goes_on_or_is_refused(name, tmp_path):
    rng, path, used = random.Random(1), tmp_path / "run.npz", 0
    for _ in range(25):
        shutil.copy(SAVED / f"{name}.npz", path)
        damage(path, rng)
        with contextlib.suppress(wf.Error):
            go_on(name, path)
            used += 1
    assert used < 25


def test_a_file_takes_no_more_memory_than_it_has_bytes(tmp_path):
    with np.load(SAVED / "chains_1_mh.npz") as archive:
        np.savez_compressed(tmp_path / "run.npz", **archive)
    with pytest.raises(wf.DataError, match="compressed"):
        wf.load(tmp_path / "run.npz")
