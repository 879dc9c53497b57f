#pragma once

#include "trace/steps/worker.hpp"
#include "worldfork/trace/step_model.hpp"

namespace worldfork::steps {

/// Where a population gets its functions, memory and inputs.
struct Source {
  std::shared_ptr<const detail::Stepper> stepper;
  StepModel::Conversion convert;
  std::pmr::memory_resource* memory = nullptr;
  /// If not null, the input of each step, and steps never end. Making the states is then a stage.
  const void* const* feed = nullptr;
};

/// A population on the steps engine. Every lane stands at the same step.
class Runs final : public Population {
 public:
  Runs(Source source, Launch launch);

  std::size_t size() const override { return launch_.size; }
  bool advance(const Step& step) override;
  void select(std::span<const Lane> ancestors) override;
  std::unique_ptr<Population> fork(Key key) override;
  bool converged(std::span<const double> log_weights) override;
  Returns returns() override;
  std::string last_zero_weight() override { return loss_ ? loss_->describe() : "an earlier site"; }
  PopulationStats stats() const override;

  const detail::States& states() const { return *states_; }
  /// By lane; null if each lane has the cell of its number.
  const Lane* cells() const { return cells_.empty() ? nullptr : cells_.data(); }

 private:
  Runs(const Runs& other, Key key);
  Lane cell(std::size_t lane) const { return cells_.empty() ? lane : cells_[lane]; }
  bool is_dead(std::size_t lane) const { return some_dead_ && dead_[lane] != 0; }
  Executor* executor() const { return launch_.executor(); }
  void check_size(std::size_t lanes) const;
  void take_step(const Step& step, std::span<double> log_weights);
  void share_lanes();
  void collect(const Step& step, std::span<const double> log_weights);
  void copy_duplicates(std::span<const Lane> ancestors);

  Source source_;
  Launch launch_;
  std::unique_ptr<detail::States> states_;
  std::int64_t step_ = -1;  // the next
  std::vector<Lane> cells_;
  std::vector<std::uint8_t> dead_;  // by lane, if some are
  bool some_dead_ = false;
  std::optional<Loss> loss_;
  std::size_t missing_ = 0;
  bool nests_sampler_ = false;
  double step_nanoseconds_ = 0, copy_nanoseconds_ = 0;  // for one state; zero until measured

  Ledger ledger_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::vector<double> unheard_weights_;
  std::vector<Lane> next_cells_, free_cells_;
  std::vector<std::uint8_t> flags_;
  std::vector<detail::States::Copy> copies_;
};

}  // namespace worldfork::steps
