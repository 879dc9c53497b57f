"""Every way of running a random program agrees with its plain execution."""

import random

import pytest

import worldfork as wf
from particles_replayed import count_values, log_weights, value_in
from programs import DATA, PUSHED, Program
from worldfork._frames import replay_only

SEEDS = range(40)
pytestmark = pytest.mark.filterwarnings("ignore:forks replayed")


def fork_at_random(model, seed):
    """The outcomes of a run that is forked at random sites. Its worlds take turns at random."""
    chance, waiting, outcomes = random.Random(seed), [], []
    handlers = wf.savepoint.Handlers().on(wf.select.all(), waiting.append)
    with wf.savepoint.Session(model, DATA, seed=seed) as session:
        if seed % 2:  # in a crowd, a run gives up its fiber whenever it stops
            for _ in range(130):
                session.start(wf.savepoint.Handlers().on("a", lambda point: None))
        session.start(handlers)
        while not (outcomes.extend(session.run()) or not waiting):
            point = waiting.pop(chance.randrange(len(waiting)))
            luck = chance.random()
            if luck < 0.3:  # the copy goes on in its place
                waiting.append(point.fork())
                point.abandon()
            elif luck < 0.4 and len(waiting) + len(outcomes) < 4:
                waiting += point.copy(2)
            else:
                point.resume()
    return outcomes


def assert_plain_execution_agrees(program, value, entries):
    expected, densities = program.run_plainly({entry.address: entry.value for entry in entries})
    assert [entry.address for entry in entries] == list(densities), program.source
    assert [e.log_density for e in entries] == pytest.approx([*densities.values()]), program.source
    assert value == pytest.approx(expected), program.source


@pytest.mark.parametrize("seed", SEEDS)
def test_frames_and_replay_agree_with_plain_execution(seed):
    program = Program(seed, recordable=seed % 4 == 0)

    def stamped(data):
        return random.random(), program.model(data)

    copied = fork_at_random(stamped, seed)
    assert len({outcome.value[0] for outcome in copied}) == 1, "a fork ran the model again"
    for outcome in copied:
        assert_plain_execution_agrees(program, outcome.value[1], outcome.trace.entries())
    if len(copied[0].trace) < 60:  # replay takes quadratic time
        with replay_only():
            replayed = fork_at_random(program.model, seed)
        assert [(o.value, o.log_weight) for o in replayed] == [
            (o.value[1], o.log_weight) for o in copied
        ]


def assert_particles_agree(program, post):
    for i in range(len(post)):
        value, densities = program.run_plainly(Particle(post, i))
        weights = [density for at, density in densities.items() if at not in post]
        assert post.returns[i] == pytest.approx(value), program.source
        assert log_weights(post)[i] == pytest.approx(sum(weights)), program.source
        assert count_values(post, i) == len(densities) - len(weights), program.source


def graph_agrees(seed):
    """Whether the program records."""
    program = Program(seed, recordable=seed % 4 != 0)
    post = wf.importance(program.model, DATA, particles=4, seed=seed)
    if post.engine == "graph":
        assert_particles_agree(program, post)
    return post.engine == "graph"


def test_the_graph_agrees_with_plain_execution():
    assert sum(map(graph_agrees, SEEDS)) >= 0.7 * len(SEEDS)


@pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")
@pytest.mark.parametrize("seed", [0, 1, 2, 4, 25, 40])
def test_a_live_model_agrees_with_plain_execution(seed):
    program = Program(seed, recordable=seed % 2 == 0, live=True)
    cursor = wf.online(program.model, DATA, particles=1, resample_threshold=0, seed=seed)
    while not cursor.done:
        cursor = cursor.push(PUSHED)
    assert_particles_agree(program, cursor.posterior)


class Particle:
    def __init__(self, post, number):
        self._post, self._number = post, number

    def __getitem__(self, address):
        # The result also holds those with more integers in their names, after this one.
        return value_in(self._post, address, self._number).flat[0].item()
