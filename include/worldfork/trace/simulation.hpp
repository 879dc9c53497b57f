#pragma once

#include "worldfork/random/rng.hpp"
#include "worldfork/trace/program.hpp"

namespace worldfork {

/// Runs a model forward on the caller's own stack: samples are drawn, and nothing stops or forks.
/// It keeps no record of sites, so one object serves any number of runs.
class Simulation final : public Runtime {
 public:
  explicit Simulation(Key key) : rng_(key) {}

  Expr visit(Site site) override;
  std::any effect(const std::function<std::any()>& action, const Location&) override {
    return action();
  }
  std::uint64_t random_word() override { return rng_(); }
  const Store& store() override { return store_; }
  Store& writable_store() override { return store_; }

 private:
  Rng rng_;
  Store store_;
};

}  // namespace worldfork
