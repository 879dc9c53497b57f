#include "worldfork/trace/session.hpp"

#include <map>
#include <random>
#include <set>

#include "trace/checks.hpp"

namespace worldfork {
namespace {

using checks::Alive;
using checks::expect_error;

const Selector kSamples = Selector::kind(SiteKind::Sample);

/// Handlers that put every sample's savepoint in `held`.
Handlers holding(std::vector<Savepoint>& held) {
  return Handlers().on(kSamples, [&](const Savepoint& point) { held.push_back(point); });
}

double gaussian(Context& c) {
  const double mu = c.sample("mu", Normal{0, 1});
  c.observe("y", Normal{mu, 1}, 1.0);
  c.factor("bonus", 0.0);
  return c.deterministic("twice", 2 * mu);
}

Completion under(Policy policy) { return handle(gaussian, {.policy = std::move(policy)}).at(0); }

TEST(Savepoint, ForksOfACounterLeaveTheOriginalAlone) {
  Session session(program([](Context& c) {
    const Slot<std::int64_t> counter = c.slot<std::int64_t>(5);
    const auto step = c.sample("step", DiscreteUniform{1, 3});
    counter.update([&](auto& count) { count += step; });
    return counter.get();
  }));
  std::vector<Savepoint> held;
  session.start(holding(held));
  EXPECT_TRUE(session.run().empty());
  Savepoint original = held.at(0);
  for (const double step : {1, 2, 3}) original.fork().resume(step);

  const std::vector<Completion> outcomes = session.run();
  ASSERT_EQ(outcomes.size(), 3);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(std::any_cast<std::int64_t>(outcomes[i].value), 6 + i);
  EXPECT_EQ(original.store().get(Handle<std::int64_t>{0}), 5);

  original.resume();
  expect_error(Cause::State, {"already"}, [&] { original.resume(); });
  expect_error(Cause::State, {"already"}, [&] { held[0].fork(); });
}

TEST(Savepoint, AHandlerEnumeratesAHiddenMarkovModel) {
  const auto model = [](Context& c) {
    int path = 0;
    for (int t = 0; t < 3; ++t) {
      const int x = c.sample({"x", t}, Bernoulli{t == 0 ? 0.5 : path % 2 == 1 ? 0.75 : 0.25});
      c.observe({"y", t}, Bernoulli{x == 1 ? 0.8 : 0.2}, t != 1);
      path = 2 * path + x;
    }
    return path;
  };
  const std::vector<Completion> outcomes =
      handle(model, Handlers().on(kSamples, [](Savepoint point) {
        point.fork().resume(0.0);
        point.resume(1.0);
      }));
  const double shares[] = {36, 48, 1, 12, 48, 64, 12, 144};
  ASSERT_EQ(outcomes.size(), 8);
  for (int path = 0; path < 8; ++path) {
    EXPECT_EQ(std::any_cast<int>(outcomes[path].value), path);
    EXPECT_NEAR(std::exp(outcomes[path].log_weight), 73.0 / 800 * shares[path] / 365, 1e-15);
    EXPECT_NEAR(outcomes[path].trace.log_density(), outcomes[path].log_weight, 1e-12);
  }
}

TEST(Savepoint, ForksDrawFromTheirOwnStreamsWhateverTheSchedule) {
  const auto draws = [](bool backwards, std::optional<std::uint64_t> seed) {
    const auto spread = [&](Savepoint point) {
      std::vector<Savepoint> copies = point.copy(5);
      copies.push_back(copies[0].fork({}, seed));
      copies.push_back(copies[0].fork({}, seed));
      if (backwards) std::ranges::reverse(copies);
      for (Savepoint& copy : copies) copy.resume();
    };
    std::set<double> values;
    for (const Completion& outcome :
         handle(gaussian, Handlers().on(kSamples, spread), {.seed = 3})) {
      values.insert(std::any_cast<double>(outcome.value));
    }
    return values;
  };
  EXPECT_EQ(draws(false, {}).size(), 7);
  EXPECT_EQ(draws(false, {}), draws(true, {}));
  EXPECT_EQ(draws(false, 9).size(), 6);
}

TEST(Savepoint, AForkMayTakeOtherHandlers) {
  int observations = 0;
  const Handlers counting = Handlers().on(Selector::name("y"), [&](Savepoint point) {
    ++observations;
    expect_error(Cause::Option, {"'y'", "only a sample"}, [&] { point.resume(2.0); });
    point.set_log_weight(10);
    point.resume();
  });
  const auto outcomes = handle(gaussian, Handlers().on(kSamples, [&](Savepoint point) {
    point.fork(counting).resume(1.0);
    point.resume(1.0);
  }));
  EXPECT_EQ(observations, 1);
  EXPECT_NEAR(outcomes.at(0).log_weight, 10 - 0.918939, 1e-6);
  EXPECT_NEAR(outcomes.at(1).log_weight, -2.337877, 1e-6);
}

/// Random operations on the savepoints of a model that spells its samples as digits, in a local and
/// in a slot. The reference is the string that each savepoint should have spelt.
template <bool kOwning>
void check_laws(unsigned seed) {
  constexpr std::size_t kLength = 7;
  int alive = 0;
  const auto spell = [](Context& c) {
    const Slot<std::string> word = c.slot(std::string());
    std::int64_t number = 0;
    for (std::size_t i = 0; i < kLength; ++i) {
      const auto digit = c.sample({}, DiscreteUniform{1, 9});
      number = 10 * number + digit;
      word.update([&](std::string& letters) { letters += static_cast<char>('0' + digit); });
    }
    return std::pair{number, word.get()};
  };
  Session session(program([&](Context& c) {
    if constexpr (kOwning) {
      const Alive local(alive);
      return spell(c);
    } else {
      return spell(c);
    }
  }));
  std::mt19937 random(seed);
  std::vector<Savepoint> arrived;
  std::vector<std::pair<Savepoint, std::string>> open;
  for (int step = 0; step < 400; ++step) {
    if (open.empty()) {
      session.start(holding(arrived));
      session.run();
      open.emplace_back(arrived.back(), "");
    }
    std::swap(open[open.size() - 1 - random() % std::min<std::size_t>(open.size(), 3)],
              open.back());
    auto [point, word] = open.back();
    ASSERT_EQ(point.store().get(Handle<std::string>{0}), word);
    ASSERT_EQ(point.trace().size(), word.size());
    const auto choice = random() % 8;
    if (choice != 0) open.pop_back();
    if (choice == 0) {
      open.emplace_back(point.fork(), word);
    } else if (choice == 1) {
      for (const Savepoint& copy : point.copy(random() % 4)) open.emplace_back(copy, word);
    } else if (choice == 2) {
      point.abandon();
    } else {
      const auto digit = 1 + random() % 9;
      word += std::to_string(digit);
      point.resume(static_cast<double>(digit));
      const std::vector<Completion> outcomes = session.run();
      ASSERT_EQ(outcomes.size(), word.size() == kLength ? 1 : 0);
      if (outcomes.empty()) {
        open.emplace_back(arrived.back(), word);
      } else {
        using Result = std::pair<std::int64_t, std::string>;
        ASSERT_EQ(std::any_cast<Result>(outcomes[0].value), Result(std::stoll(word), word));
      }
    }
    ASSERT_EQ(point.pending(), choice == 0);
    ASSERT_EQ(session.live(), open.size());
    ASSERT_EQ(alive, kOwning ? static_cast<int>(open.size()) : 0);
  }
  session.close();
  EXPECT_EQ(alive, 0);
}

TEST(Savepoint, ObeysItsLawsUnderRandomOperations) {
  for (unsigned seed = 0; seed < 5; ++seed) {
    check_laws<false>(seed);
    check_laws<true>(seed);
  }
}

TEST(Session, ClosesBeforeItDeliversAResultOrAnError) {
  int alive = 0;
  const auto model = [&](Context& c) {
    const Alive local(alive);
    if (c.sample("fail", Bernoulli{0.5}) == 1) throw std::out_of_range("the model's own");
  };
  std::vector<Savepoint> kept;
  const auto keeping = [&](double value) {
    return Handlers().on(kSamples, [&, value](Savepoint point) {
      kept.push_back(point.fork());
      point.resume(value);
    });
  };
  EXPECT_EQ(handle(model, keeping(0)).size(), 1);
  EXPECT_EQ(alive, 0);
  expect_error(Cause::State, {"closed"}, [&] { kept[0].resume(); });

  Session session(program(model));
  session.start(keeping(1));
  EXPECT_THROW(session.run(), std::out_of_range);
  EXPECT_EQ(alive, 0);
  EXPECT_FALSE(kept[1].pending());
  session.close();
  expect_error(Cause::State, {"closed"}, [&] { session.start(); });
}

TEST(Session, MayBeClosedByAHandlerOrByItsModel) {
  int alive = 0;
  Session* current = nullptr;
  const auto model = program([&](Context& c) {
    const Alive local(alive);
    c.sample("a", Normal{0, 1});
    current->close();
    c.sample("b", Normal{0, 1});
  });
  Session by_handler(model);
  by_handler.start(Handlers().on(kSamples, [&](const Savepoint&) { by_handler.close(); }));
  EXPECT_TRUE(by_handler.run().empty());

  Session by_model(model);
  current = &by_model;
  by_model.start(Handlers().on(kSamples, [](Savepoint point) { point.resume(); }));
  expect_error(Cause::State, {"closed"}, [&] { by_model.run(); });
  EXPECT_EQ(alive, 0);
}

TEST(Trace, NotesEverySite) {
  const Trace trace = under({}).trace;
  const Entry& mu = trace.at("mu");
  const Entry& y = trace.at("y");
  const Normal likelihood{mu.value.item(), 1};
  EXPECT_TRUE(mu.latent());
  EXPECT_EQ(mu.law.name(), "Normal");
  EXPECT_DOUBLE_EQ(mu.log_density, (Normal{0, 1}.log_prob(mu.value.item())));
  EXPECT_EQ(mu.log_proposal, mu.log_density);
  EXPECT_TRUE(y.flags.observed && !y.latent() && !y.log_proposal);
  EXPECT_DOUBLE_EQ(y.log_likelihood, likelihood.log_prob(1.0));
  EXPECT_EQ(y.barrier, 0);
  EXPECT_TRUE(trace.at("bonus").flags.factor);
  EXPECT_EQ(trace.at("twice").barrier, 1);
  EXPECT_EQ(trace.at("twice").value.item(), 2 * mu.value.item());
  EXPECT_DOUBLE_EQ(trace.log_density(), mu.log_density + y.log_density);
  EXPECT_EQ(trace.entries(kSamples).size(), 1);
  EXPECT_TRUE(std::string(mu.location.file).ends_with("session_test.cpp"));
  expect_error(Cause::Option, {"'Mu'"}, [&] { trace.at("Mu"); });
}

TEST(Trace, FlagsAndWeightsFollowThePolicy) {
  const auto rule = [](Action action) {
    return Rule{.where = Selector::name("mu"), .action = action, .value = 0.5};
  };
  const Completion constrained = under({.rules = {rule(Action::Constrain)}});
  EXPECT_NEAR(constrained.log_weight, -2.087877, 1e-6);
  EXPECT_FALSE(constrained.trace.at("mu").latent());

  const Completion intervened =
      under({.rules = {rule(Action::Constrain), rule(Action::Intervene)}});
  EXPECT_NEAR(intervened.log_weight, -1.043939, 1e-6);
  EXPECT_TRUE(intervened.trace.at("mu").flags.intervened);
  EXPECT_EQ(intervened.trace.at("mu").log_density, 0);

  const Completion kept = under({.rules = {rule(Action::Keep)}, .temperature = 0.5});
  EXPECT_NEAR(kept.log_weight, -1.043939 / 2, 1e-6);
  EXPECT_NEAR(kept.trace.log_likelihood(), -1.043939, 1e-6);
  EXPECT_TRUE(kept.trace.at("mu").flags.kept && kept.trace.at("mu").latent());

  Rule propose = rule(Action::Propose);
  propose.proposal = Normal{0.5, std::sqrt(0.5)}.law();  // the posterior
  EXPECT_NEAR(under({.rules = {propose}}).log_weight, -1.515512, 1e-6);
  propose.symmetric = true;
  const Completion symmetric = under({.rules = {propose}});
  EXPECT_TRUE(symmetric.trace.at("mu").flags.symmetric);
  EXPECT_DOUBLE_EQ(symmetric.log_weight, symmetric.trace.log_likelihood());
}

}  // namespace
}  // namespace worldfork
