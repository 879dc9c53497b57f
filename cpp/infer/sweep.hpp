#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "infer/weights_kernels.hpp"
#include "worldfork/infer/smc.hpp"
#include "worldfork/trace/mentions.hpp"

namespace worldfork {

/// One pass of SMC over a model, a barrier at a time.
class Sweep {
 public:
  Sweep(const Model& model, const SmcOptions& options, Key key, Monitor& monitor);

  /// For a sweep that never resamples: each run goes to its end before the next starts, and so none
  /// waits in memory. Barriers stay if they are summarised, or are counted as progress of a total.
  void skip_barriers();
  /// Runs to the next barrier and reweights; false once every run has finished.
  bool advance();
  /// Resamples if the effective sample size is below the threshold.
  void resample_if_degenerate();
  /// Discards the population and gives the result.
  Posterior finish(std::string method);

 private:
  double effective_size() const { return sums_.total * sums_.total / sums_.squares; }
  double log_mean_weight() const;
  void select(std::span<const Lane> ancestors);
  void replace_stopped_runs();

  const SmcOptions& options_;
  std::string engine_;
  Monitor& monitor_;
  Mentions mentions_;
  Policy policy_;
  Rng rng_;
  Resampler resampler_;
  Ancestry paths_;
  std::optional<FilterLog> filter_log_;
  std::unique_ptr<Population> population_;
  bool to_end_ = false;

  std::vector<double> log_weights_;  // since the last resampling
  std::vector<double> weights_;      // the same, on the scale of sums_
  WeightSums sums_{};
  double log_normaliser_ = 0;            // the evidence up to the last resampling
  std::vector<double> effective_sizes_;  // by barrier, as is the next
  std::vector<double> resampled_;
};

}  // namespace worldfork
