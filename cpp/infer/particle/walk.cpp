#include "infer/particle/walk.hpp"

#include <algorithm>
#include <cmath>

#include "worldfork/core/error.hpp"
#include "worldfork/expr/layout.hpp"

namespace worldfork::particle {
namespace {

constexpr double kBestLength = 2.38;  // of a step, in standard deviations of the target
constexpr double kMemory = 3;  // the first share f of the visits has this power of f as its weight
constexpr double kAcceptanceAlongOne = 0.42, kAcceptanceAlongMany = 0.23;
/// Well below the half that a slope or pure noise gives, so that steps grow there. A Gaussian
/// target accepts this share of steps of this length.
constexpr double kProbeAcceptance = 0.25, kProbeLength = 4.8;
constexpr std::size_t kMostProbeRounds = 24, kProposalsPerProbe = 3;

}  // namespace

Walk::Walk(std::size_t dimension, double step_size)
    : factor_((eye(static_cast<std::int64_t>(dimension)) * step_size).array()) {}

void Walk::fit(const Expr& covariance, double shrinkage) {
  const std::int64_t d = factor_.shape()[0];
  const Expr lower = cholesky(covariance * (1 - shrinkage + shrinkage * eye(d)));
  if (!all(abs(lower) < kInfinity) || !all(diagonal(lower) > 0)) return;
  factor_ = (lower * (kBestLength / std::sqrt(static_cast<double>(d)))).array();
}

std::vector<double> Walk::step(std::vector<double> theta, Rng& rng, double scale) const {
  const std::size_t d = theta.size();
  for (std::size_t j = 0; j < d; ++j) {
    const double noise = scale * rng.normal();
    for (std::size_t i = j; i < d; ++i) theta[i] += factor_[i * d + j] * noise;
  }
  return theta;
}

void Walk::save(Tuning& tuning) const {
  tuning[{"factor"}].assign(factor_.elements().begin(), factor_.elements().end());
}

void Walk::restore(const Tuning& tuning) {
  factor_ = Array(saved_numbers(tuning, {"factor"}, factor_.size()), factor_.shape());
}

AdaptiveWalk::AdaptiveWalk(std::size_t dimension, double step_size, std::size_t warmup)
    : walk_(dimension, step_size),
      sizes_(dimension, step_size),
      opening_probes_(dimension *
                      std::clamp<std::size_t>(warmup / 5 / dimension, 1, kMostProbeRounds)) {}

std::vector<double> AdaptiveWalk::step(std::vector<double> theta, Rng& rng, bool tuning) const {
  if (!tuning || !probing()) return walk_.step(std::move(theta), rng, std::exp(log_scale_));
  const std::size_t i = probes_ % theta.size();
  theta[i] += sizes_[i] * rng.normal();
  return theta;
}

bool AdaptiveWalk::probing() const { return opening() || proposals_ % kProposalsPerProbe == 0; }

void AdaptiveWalk::probe(double acceptance) {
  const double gain = 2 * probes_ < opening_probes_       ? 2
                      : 4 * probes_ < 3 * opening_probes_ ? 1
                                                          : 0.5;
  sizes_[probes_++ % sizes_.size()] *= std::exp(gain * (acceptance - kProbeAcceptance));
  if (probes_ != opening_probes_) return;
  const Expr sd = Expr(Array(sizes_)) / kProbeLength;
  covariance_ = eye(std::ssize(sizes_)) * sd * sd;
  walk_.fit(covariance_, 0);
}

void AdaptiveWalk::tune_scale(double log_ratio) {
  const double acceptance = std::exp(std::min(log_ratio, 0.0));
  const bool probed = probing();
  ++proposals_;
  if (probed) return probe(acceptance);
  const double target =
      std::lerp(kAcceptanceAlongMany, kAcceptanceAlongOne, 1 / static_cast<double>(sizes_.size()));
  log_scale_ += std::pow(1 + joint_steps_++ / 10, -0.6) * (acceptance - target);
}

void AdaptiveWalk::visit(std::span<const double> theta) {
  if (opening()) return;
  if (visits_ == 0) mean_ = Array(theta);
  const auto d = static_cast<double>(theta.size());
  const double gain = kMemory / (++visits_ + kMemory * (d + 3));
  const Expr deviation = Expr(Array(theta)) - mean_;
  mean_ = mean_ + gain * deviation;
  covariance_ = covariance_ + gain * (unsqueeze(deviation) * deviation - covariance_);
  walk_.fit(covariance_, std::min(1.0, std::pow(2 * d / visits_, 2)));
}

void AdaptiveWalk::save(Tuning& tuning) const {
  walk_.save(tuning);
  tuning[{"log_scale"}] = {log_scale_};
}

void AdaptiveWalk::restore(const Tuning& tuning) {
  walk_.restore(tuning);
  log_scale_ = saved_numbers(tuning, {"log_scale"}, 1)[0];
}

void check_coordinates(std::size_t dimension, std::size_t memory) {
  constexpr std::size_t kMatrices = 6;  // alive at once, while it is fitted
  if (dimension * dimension <= memory / (kMatrices * sizeof(double))) return;
  fail(Cause::Limit, "the parameters have ", dimension,
       " coordinates, whose covariance needs more ", "than ", memory,
       " bytes: name fewer, use nuts or particle_gibbs, or raise the limit memory");
}

void check_step_size(const std::optional<double>& step_size) {
  if (step_size && !(*step_size > 0 && *step_size < kInfinity)) {
    fail(Cause::Option, "step_size must be positive and finite, not ", *step_size);
  }
}

}  // namespace worldfork::particle
