#pragma once

#include <functional>

#include "worldfork/core/executor.hpp"
#include "worldfork/infer/predict.hpp"

namespace worldfork::prediction {

/// Runs models to their ends, with one lane for each draw of a posterior.
class Reruns {
 public:
  struct Pass {
    std::string engine;
    std::unique_ptr<Population> population;
    Ancestry values;
    std::vector<double> log_weights;
  };
  struct Plan {
    Selector watch;
    /// The rule of a sample or an observation. It is asked once for each address and shape.
    std::function<Rule(const Site&)> rule;
    /// Hears every site first, as `Policy::witness`.
    std::function<void(const Site&, std::size_t lane)> hear;
    double temperature = 1;
  };

  Reruns(std::span<const double> weights, const RerunOptions& options);

  std::span<const double> weights() const { return weights_; }
  Pass run(const Model& model, const Plan& plan);
  /// A run that the pass ruled out loses its weight, in later passes too.
  Posterior finish(std::string method, Pass pass);
  /// `values` have runs first.
  Rule delegate(std::shared_ptr<const Decider> decider,
                const std::optional<Array>& values = {}) const;
  /// NaN for every run.
  Array nothing(const Shape& shape) const;

 private:
  std::vector<double> weights_;
  Limits limits_;
  ThreadPool pool_;
  Monitor monitor_;
  Key key_;
  std::uint64_t passes_ = 0;
};

}  // namespace worldfork::prediction
