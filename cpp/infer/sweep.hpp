#pragma once

#include <memory>
#include <optional>
#include <unordered_set>
#include <utility>
#include <vector>

#include "infer/genealogy.hpp"
#include "infer/rejuvenation.hpp"
#include "infer/weights.hpp"
#include "worldfork/core/executor.hpp"
#include "worldfork/infer/smc.hpp"
#include "worldfork/trace/mentions.hpp"

namespace worldfork {

/// The number of particles, once every option is seen to be valid.
std::size_t checked_size(const SmcOptions& options);

/// A monitor with the options' progress and threads.
class ThreadedMonitor : public Monitor {
 public:
  explicit ThreadedMonitor(const SmcOptions& options);

 private:
  ThreadPool pool_;
};

/// One pass of SMC over a model, a barrier at a time.
class Sweep {
 public:
  enum class Purpose : bool {
    Result,
    Stages,  ///< No return values, and no `finish`; each resampling starts a generation of `paths`.
  };
  Sweep(const Model& model, const SmcOptions& options, Key key, Monitor& monitor,
        Purpose purpose = Purpose::Result);
  /// An independent copy of a sweep with no moves or filtering summaries. It shares the options.
  std::unique_ptr<Sweep> fork(Key key);

  /// For a sweep that never resamples: each run goes to its end before the next starts, and so none
  /// waits in memory. Barriers stay if they are summarised, or are counted as progress of a total.
  void skip_barriers();
  /// Runs to the next barrier and reweights; false once every run has finished.
  bool advance();
  /// The same, but the loss of all weight is no error: it gives false, and is then `extinct`.
  bool try_advance();
  /// Resamples, and then rejuvenates, if the effective sample size is below the threshold.
  void resample_if_degenerate();
  /// Ancestors in proportion to the weights, in increasing order. They last until the next call.
  std::span<const Lane> draw_ancestors(Resampling scheme, std::size_t count);
  /// Takes an ancestor for each lane, and levels the weights.
  void resample(std::span<const Lane> ancestors);
  /// Moves each lane by the options' kernel, with the noise of its key.
  void rejuvenate(const std::function<Key(Lane)>& key_of, std::span<const Lane> subset = {});
  /// Every later `advance` heeds `pins`, as they then are.
  void pin(const Pins& pins) { policy_.pins = &pins; }
  /// Gives up the kept sites so far.
  Ancestry take_paths() {
    return std::exchange(paths_, Ancestry(weights_.size(), options_.limits.memory));
  }
  /// Gives a result the evidence, filtering summaries, statistics and warnings of a finished sweep.
  void describe(Posterior& posterior);
  /// Discards the population and gives the result.
  Posterior finish(std::string method);

  bool extinct() const { return sums_.log_scale == -kInfinity; }
  /// The estimate up to the last `advance`; ask before resampling. It is -inf when extinct.
  double log_evidence() const {
    return extinct() ? -kInfinity : log_normaliser_ + log_mean_weight();
  }
  /// As of the last `advance`, and not normalised.
  std::span<const double> weights() const { return weights_; }
  double total_weight() const { return sums_.total; }
  double effective_size() const { return sums_.effective_size(); }
  /// Whether the effective sample size is below the threshold.
  bool degenerate() const;
  /// Since the last resampling.
  std::span<const double> log_weights() const { return log_weights_; }
  Ancestry& paths() { return paths_; }
  /// Makes `paths` hold the runs as moves have left them.
  void settle_paths();
  Population& population() { return *population_; }
  /// Throws if an option names a site that no run has reached.
  void check_names() const;

  /// The weights and what led to them, for a sweep that goes on in legs.
  struct Balance {
    std::vector<double> log_weights;
    double log_normaliser = 0;
    double least_effective_size = 0;
  };
  /// Ends a leg, and forgets its barriers.
  void save(Balance& balance);
  /// Goes back to the end of a leg.
  void resume(const Balance& balance);
  /// For a sweep without end: drops the statistics of the barriers so far.
  void forget_barriers();
  /// After an `advance`: takes the memory that `draw_ancestors` will need.
  void reserve();
  void reseed(Key key) { rng_ = Rng(key); }

 private:
  Sweep(Sweep& other, Key key);
  double log_mean_weight() const;
  void select(std::span<const Lane> ancestors);
  void replace_stopped_runs();
  void move(Rejuvenator& mover, const std::function<Key(Lane)>& key_of,
            std::span<double> log_weights, std::span<const Lane> subset = {});
  std::function<Key(Lane)> fresh_keys();

  const SmcOptions& options_;
  std::string engine_;
  Monitor& monitor_;
  Mentions mentions_;
  Policy policy_;
  Rng rng_;
  Exponentiator exponentiate_;
  Resampler resampler_{monitor_.executor};
  Ancestry paths_;
  std::optional<FilterLog> filter_log_;
  std::unique_ptr<Population> population_;
  PopulationStats runs_;  // of the population, once it is discarded
  bool to_end_ = false;

  /// What a sweep with moves needs besides.
  struct Moves {
    explicit Moves(const SmcOptions& options)
        : rejuvenate(options.rejuvenate), smcp3(options.smcp3) {}
    Rejuvenator rejuvenate, smcp3;
    Selector anchors;
    std::unordered_set<Address> latents;  ///< Those that any run has reached.
  };
  std::shared_ptr<Moves> moves_;

  std::vector<double> log_weights_;  // since the last resampling
  std::vector<double> weights_;      // the same, on the scale of sums_
  WeightSums sums_{};
  double log_normaliser_ = 0;            // the evidence up to the last resampling
  std::vector<double> effective_sizes_;  // by barrier, as is the next
  std::vector<double> resampled_;
  Genealogy genealogy_{options_.particles, monitor_.executor};
};

}  // namespace worldfork
