// Finds out how a Python model would fork, for wf.explain.
#include <nanobind/stl/string.h>

#include <any>
#include <memory>
#include <string>
#include <utility>

#include "bindings/coroutine.hpp"
#include "worldfork/trace/simulation.hpp"

namespace worldfork::bindings {
namespace {

constexpr std::size_t kMostSites = 10'000;

/// Simulates forward and stops at each barrier. It makes no outside call: the run ends there.
class Probe final : public Runtime {
 public:
  Expr visit(Site site) override {
    const bool barrier = site.barrier;
    Expr value = simulation_.visit(std::move(site));
    if (++sites_ > kMostSites) done = true;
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
  bool done = false;

 private:
  Simulation simulation_{Key{}};
  std::size_t sites_ = 0;
};

/// Why a fork at a barrier of one simulated run would replay; empty if none would.
std::string fork_obstacle(nb::object model, nb::tuple args) {
  Probe probe;
  const Spawn spawn = spawn_python(std::move(model), std::move(args), probe, {});
  const auto abandon = [](Coroutine* run) { run->abandon(); };
  const std::unique_ptr<Coroutine> run = spawn();
  const std::unique_ptr<Coroutine, decltype(abandon)> running(run.get(), abandon);
  probe.coroutine = run.get();
  while (run->resume() && !probe.done) {
    if (!run->can_copy()) return run->obstacle();
  }
  return "";
}

}  // namespace

void bind_probe(nb::module_& m) {
  m.def("fork_obstacle", fork_obstacle, nb::arg("model"), nb::arg("args"));
}

}  // namespace worldfork::bindings
