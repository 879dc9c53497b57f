import math
import threading

import pytest

import worldfork as wf
from worldfork import dist, worlds
from worldfork.savepoint import Handlers, Session


def steps(count):
    x = 0.0
    for t in range(count):
        wf.spend(tokens=1)
        x = wf.sample(("x", t), dist.Normal(x, 1.0))
        wf.observe(("y", t), dist.Normal(x, 0.2), 0.0)


def test_copies_split_and_discards_refund(forks):
    budget, seen = worlds.Budget(tokens=100), wf.shared([])

    def model():
        wf.effect(seen.append, worlds.balance("tokens"))
        if wf.effect(len, seen) == 1:
            wf.spend(tokens=4)

    wf.smc(model, particles=3, budget=budget)
    assert seen == [33, 33, 33]
    assert (budget.spent, budget.held, budget.reserve) == tuple({"tokens": n} for n in (4, 0, 96))

    def splits():
        wf.spend(tokens=4)
        wf.factor("split", 0.0)
        return worlds.balance("tokens")

    def in_two(point):
        for fork in point.copy(2):
            fork.resume()

    budget = worlds.Budget(tokens=33)
    with worlds.canonical(budget=budget), Session(splits) as session:
        session.start(Handlers().on("split", in_two))
        assert [outcome.value for outcome in session.run()] == [14, 14]
    assert budget.reserve == {"tokens": 29}


def test_a_grant_that_just_covers_the_work_is_enough_and_changes_nothing(forks):
    options = {"particles": 30, "resample_threshold": 1, "seed": 1}
    post = wf.smc(steps, 8, budget={"tokens": 240}, **options)
    assert post.stats["spent_tokens"] == 240
    assert (post.stats["replayed_sites"] > 0) == (forks == "replay")
    assert post.log_evidence == wf.smc(steps, 8, **options).log_evidence
    with pytest.raises(wf.BudgetError, match="tokens=1: 239 spent and 0 left"):
        wf.smc(steps, 8, budget={"tokens": 239}, **options)


def test_one_run_may_need_more_than_its_share():
    calls = wf.shared([])

    def model():
        first = wf.effect(lambda: calls.append(1) or len(calls) == 1)
        wf.spend(tokens=91 if first else 1)

    assert wf.importance(model, particles=10, budget={"tokens": 100}).stats["spent_tokens"] == 100


def test_a_chain_pays_for_each_proposal_and_not_for_its_checks(forks):
    def model():
        wf.spend(before=1)
        x = wf.sample("x", dist.Normal(0.0, 1.0))
        wf.spend(after=1)
        wf.observe("y", dist.Normal(x, 0.1), 0.0)

    budget = worlds.Budget(before=1, after=31)
    options = {"kernel": wf.kernels.prior(), "warmup": 0, "chains": 1, "budget": budget, "seed": 1}
    wf.mcmc(model, draws=30, **options)
    assert budget.spent == {"before": 1, "after": 31}
    with pytest.raises(wf.BudgetError):
        wf.mcmc(model, draws=30, **options)


@pytest.mark.parametrize("in_effect", [False, True])
def test_a_model_cannot_turn_exhaustion_into_a_weight(in_effect):
    def model():
        try:
            wf.effect(wf.spend, tokens=1) if in_effect else wf.spend(tokens=1)
        except wf.BudgetError:
            wf.require(False)

    with pytest.raises(wf.BudgetError):
        wf.smc(model, particles=5, budget={"tokens": 3})


def test_a_spend_is_exact_and_all_or_nothing():
    budget = worlds.Budget(tokens=10, dollars=0.3)
    with pytest.raises(wf.BudgetError, match="dollars"):
        wf.smc(lambda: wf.spend(tokens=1, dollars=0.1), particles=4, budget=budget)
    assert budget.spent == {"tokens": 3, "dollars": 0.3}


def test_nested_and_concurrent_inferences_draw_on_one_budget():
    budget = worlds.Budget(tokens=120)

    def outer():
        wf.smc(steps, 2, particles=5)

    threads = [
        threading.Thread(target=wf.smc, args=(steps, 6), kwargs={"particles": 5, "budget": budget})
        for _ in range(2)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert budget.spent == {"tokens": 60}
    wf.importance(outer, particles=3, budget=budget)
    assert budget.spent == {"tokens": 90} and budget.held == {"tokens": 0}
    with pytest.raises(wf.OptionError, match="drop budget="):
        wf.smc(lambda: wf.smc(steps, 1, budget={"tokens": 9}), budget=budget)


def test_spending_is_free_without_a_budget():
    steps(2)
    assert wf.smc(lambda: worlds.balance("tokens"), particles=2).returns[0] == math.inf


@pytest.mark.parametrize(
    ("budget", "amounts", "error", "words"),
    [
        ({"tokens": 5}, {"token": 1}, wf.OptionError, "no 'token', only: tokens"),
        ({"tokens": 5}, {"tokens": -1}, wf.ModelError, "0 or more"),
        ({"tokens": 5}, {"tokens": math.nan}, wf.ModelError, "0 or more"),
        ({"tokens": 5}, {"tokens": "1"}, wf.ModelError, "numbers"),
        ({"tokens": 5}, {"tokens": math.inf}, wf.BudgetError, "cannot cover"),
        ({"tokens": -5}, {}, wf.OptionError, "tokens=-5"),
        ({"tokens": "5"}, {}, wf.OptionError, "number"),
        ({}, {}, wf.OptionError, "grant something"),
        (100, {}, wf.OptionError, "amounts by name"),
    ],
)
def test_bad_amounts_are_named(budget, amounts, error, words):
    with pytest.raises(error, match=words):
        wf.smc(lambda: wf.spend(**amounts), particles=2, budget=budget)


def test_jobs_cannot_escape_a_budget():
    with pytest.raises(wf.OptionError, match="budget belongs to one run"):
        wf.smc(steps, 1, islands=2, budget={"tokens": 5})
    with worlds.canonical(budget={"tokens": 5}), pytest.raises(wf.OptionError, match="budget"):
        wf.smc(steps, 1, islands=2)
