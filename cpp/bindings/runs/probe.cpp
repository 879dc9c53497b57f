// Finds out how a Python model would fork and what latents it has, for wf.explain.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <any>
#include <memory>
#include <string>
#include <utility>

#include "bindings/convert.hpp"
#include "bindings/runs/coroutine.hpp"
#include "bindings/runs/recording.hpp"
#include "bindings/runs/survey.hpp"
#include "worldfork/trace/population.hpp"
#include "worldfork/trace/simulation.hpp"

namespace worldfork::bindings {
namespace {

constexpr std::size_t kMostSites = 10'000;

/// Simulates forward and stops at each barrier. It makes no outside call: the run ends there.
class Probe final : public Runtime {
 public:
  Expr visit(Site site) override {
    const bool barrier = site.barrier;
    survey.add(site);
    Expr value = simulation_.visit(std::move(site));
    if (++sites_ > most_sites) done = true;
    if (barrier || done) coroutine->suspend();
    return value;
  }
  std::any effect(const std::function<std::any()>& /*action*/,
                  const Location& /*location*/) override {
    done = true;
    coroutine->suspend();
    return {};
  }
  std::uint64_t random_word() override { return simulation_.random_word(); }
  const Store& store() override { return simulation_.store(); }
  Store& writable_store() override { return simulation_.writable_store(); }

  Coroutine* coroutine = nullptr;
  std::size_t most_sites = kMostSites;
  bool done = false;
  Survey survey;

 private:
  Simulation simulation_{Key{}};
  std::size_t sites_ = 0;
};

/// Simulates one run, for as long as `goes_on` says so at each barrier.
template <class GoesOn>
void simulate(Probe& probe, nb::object model, nb::tuple args, const GoesOn& goes_on) {
  const Spawn spawn = spawn_python(std::move(model), std::move(args), probe, {});
  const auto abandon = [](Coroutine* run) { run->abandon(); };
  const std::unique_ptr<Coroutine> run = spawn();
  const std::unique_ptr<Coroutine, decltype(abandon)> running(run.get(), abandon);
  probe.coroutine = run.get();
  while (run->resume() && !probe.done && goes_on(*run)) {
  }
}

/// Why a fork at a barrier of one simulated run would replay; empty if none would.
std::string fork_obstacle(nb::object model, nb::tuple args) {
  Probe probe;
  std::string obstacle;
  simulate(probe, std::move(model), std::move(args), [&](Coroutine& run) {
    if (!run.can_copy()) obstacle = run.obstacle();
    return obstacle.empty();
  });
  return obstacle;
}

std::vector<FamilySurvey> survey_run(nb::object model, nb::tuple args, std::size_t more_sites) {
  Probe probe;
  probe.most_sites += more_sites;
  simulate(probe, std::move(model), std::move(args), [](Coroutine& /*run*/) { return true; });
  return std::move(probe.survey.families);
}

std::vector<FamilySurvey> survey_model(const Model& model) {
  Survey survey;
  const Policy policy{.temperature = 0,
                      .witnessed = Selector::all(),
                      .witness = [&](const Site& site, std::size_t /*lane*/) { survey.add(site); }};
  model.populate({})->advance({.policy = &policy, .to_end = true});
  return std::move(survey.families);
}

std::vector<FamilySurvey> survey_graph(const SharedGraph& recorded) {
  Survey survey;
  for (const Site& site : recorded.graph->sites) survey.add(site);
  return std::move(survey.families);
}

}  // namespace

void bind_probe(nb::module_& m) {
  m.def("fork_obstacle", fork_obstacle, nb::arg("model"), nb::arg("args"));
  nb::class_<FamilySurvey>(m, "FamilySurvey")
      .def_prop_ro("name", [](const FamilySurvey& self) { return from_address(self.name); })
      .def_ro("entries", &FamilySurvey::entries)
      .def_ro("steps", &FamilySurvey::steps)
      .def_ro("log_worlds", &FamilySurvey::log_worlds)
      .def_ro("discrete", &FamilySurvey::discrete)
      .def_ro("proper", &FamilySurvey::proper)
      .def_ro("partial", &FamilySurvey::partial);
  m.def("survey_run", survey_run, nb::arg("model"), nb::arg("args"), nb::arg("more_sites") = 0);
  m.def("survey_model", survey_model);
  m.def("survey_graph", survey_graph);
}

}  // namespace worldfork::bindings
