#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <initializer_list>
#include <string>

#include "worldfork/dist/dist.hpp"
#include "worldfork/infer/smc.hpp"
#include "worldfork/trace/callable.hpp"

namespace worldfork::checks {

/// Counts its live instances. As a local, it makes a frame an owner.
class Alive {
 public:
  explicit Alive(int& count) : count_(count) { ++count_; }
  ~Alive() { --count_; }
  Alive(const Alive&) = delete;
  Alive& operator=(const Alive&) = delete;

 private:
  int& count_;
};

template <class F>
Posterior run(const F& model, SmcOptions options = {.particles = 50, .resample_threshold = 1}) {
  if (!options.seed) options.seed = 1;
  return smc(*worlds_model(model), options);
}

inline double replayed(const Posterior& posterior) {
  return posterior.stats.at("replayed_sites").item();
}

inline void expect_error(Cause cause, std::initializer_list<std::string> words,
                         const std::function<void()>& action) {
  try {
    action();
    ADD_FAILURE() << "no error, where one should say " << *words.begin();
  } catch (const Error& error) {
    EXPECT_EQ(error.cause(), cause) << error.what();
    for (const std::string& word : words) {
      EXPECT_NE(std::string(error.what()).find(word), std::string::npos) << error.what();
    }
  }
}

/// The evidence estimate, and its product with the mean return value, are unbiased at any number of
/// particles. Their averages must lie within four standard errors of the exact values.
inline void expect_exact(const Model& model, double log_evidence, double mean,
                         SmcOptions options = {.particles = 4, .resample_threshold = 1},
                         int sweeps = 1000) {
  double sums[2] = {};
  double squares[2] = {};
  for (int sweep = 0; sweep < sweeps; ++sweep) {
    options.seed = sweep;
    const Posterior posterior = smc(model, options);
    const double ratio = std::exp(posterior.log_evidence() - log_evidence);
    const double errors[2] = {ratio - 1, ratio * (posterior.mean() - mean)};
    for (int k = 0; k < 2; ++k) {
      sums[k] += errors[k];
      squares[k] += errors[k] * errors[k];
    }
  }
  for (int k = 0; k < 2; ++k) {
    const double standard_error = std::sqrt(squares[k] - sums[k] * sums[k] / sweeps) / sweeps;
    EXPECT_NEAR(sums[k] / sweeps, 0, 4 * standard_error + 1e-12) << (k == 0 ? "evidence" : "mean");
  }
}

}  // namespace worldfork::checks
