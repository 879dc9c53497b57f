// Scales are refitted at the end of every window. Correlations cost far more to estimate, so they
// are estimated only from as many draws as a small share of the work on leapfrog steps pays for.
// A badly conditioned target takes many steps, and so gets its estimate early.
#include "infer/hamiltonian/adaptation.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "infer/hamiltonian/spectrum.hpp"

namespace worldfork::hamiltonian {
namespace {

constexpr double kShareOfRecentWork = 0.06;
constexpr double kShareOfAllWork = 0.15;           // for the last estimate
constexpr std::size_t kHistoryElements = 1 << 22;  // bounds the remembered draws of a large model

std::size_t useful_draws(std::size_t dimension) { return 120 + 6 * dimension; }

std::vector<double> initial_scale(std::span<const double> gradient, bool from_gradient) {
  std::vector<double> scale(gradient.size(), 1);
  for (std::size_t i = 0; from_gradient && i < scale.size(); ++i) {
    scale[i] = 1 / std::sqrt(std::max(1.0, std::abs(gradient[i])));
  }
  return scale;
}

std::size_t history_capacity(const HamiltonianSettings& settings, std::span<const Window> windows,
                             std::size_t dimension) {
  std::size_t longest = 0;
  for (const Window& window : windows) longest = std::max(longest, window.end - window.begin);
  if (settings.schedule == Schedule::Stan)
    return settings.metric == MetricKind::Dense ? longest : 0;
  if (settings.metric == MetricKind::Diagonal || dimension == 1) return 0;
  const std::size_t room = kHistoryElements / dimension;
  if (room < kFewestSpectrumDraws && settings.metric == MetricKind::Auto) return 0;
  return std::min({longest, 4 * useful_draws(dimension), std::max(room, kFewestSpectrumDraws)});
}

}  // namespace

MetricAdaptation::MetricAdaptation(const HamiltonianSettings& settings,
                                   std::span<const double> gradient, double gradient_cost)
    : kind_(settings.metric),
      schedule_(settings.schedule),
      gradient_cost_(gradient_cost),
      windows_(metric_windows(schedule_, kind_ == MetricKind::Unit ? 0 : settings.warmup)),
      scale_(initial_scale(gradient, schedule_ == Schedule::Overlapping && !windows_.empty())),
      metric_(scale_),
      estimator_(gradient.size()),
      history_(history_capacity(settings, windows_, gradient.size()), gradient.size()) {
  if (!windows_.empty()) estimator_.cut(windows_.front().begin);
}

MetricAdaptation::Change MetricAdaptation::observe(const double* position, const double* gradient,
                                                   std::size_t steps) {
  if (window_ == windows_.size() || seen_++ < windows_.front().begin) return Change::None;
  work_ += static_cast<double>(steps) * (gradient_cost_ + metric_.step_cost());
  estimator_.add(position, gradient);
  history_.add(position, gradient);
  const Window window = windows_[window_];
  if (seen_ < window.end) return Change::None;

  const bool last = ++window_ == windows_.size();
  const std::size_t length = std::min(window.end - window.begin, history_.capacity());
  estimator_.forget(window.begin);
  const Change change =
      schedule_ == Schedule::Stan ? refit_stan(length) : refit_fisher(length, last);
  if (last) {
    if (schedule_ == Schedule::Overlapping) find_slowest_time();
    estimator_ = ScaleEstimator(0);
    history_ = History(0, 0);
  } else {
    estimator_.cut(seen_);
  }
  return last ? Change::Jump : change;
}

void MetricAdaptation::find_slowest_time() {
  const Moments positions = estimator_.positions();
  for (std::size_t i = 0; i < scale_.size(); ++i) {
    slowest_time_ = std::max(slowest_time_, std::sqrt(positions.variance(i)) / metric_.speed(i));
  }
}

MetricAdaptation::Change MetricAdaptation::refit_stan(std::size_t length) {
  estimator_.variance_scale(scale_);
  std::optional<Spectrum> spectrum;
  if (length > 0) spectrum = covariance_spectrum(history_.thinned(length, length, scale_), scale_);
  metric_ = spectrum ? Metric::fit(scale_, *spectrum, kind_, gradient_cost_) : Metric(scale_);
  return Change::Jump;
}

// How many of the latest `length` draws to estimate correlations from; zero to wait.
std::size_t MetricAdaptation::affordable_draws(std::size_t length, bool last) const {
  if (length < kFewestSpectrumDraws) return 0;
  const std::size_t d = scale_.size();
  const std::size_t useful = std::min(length, useful_draws(d));
  if (last && kind_ != MetricKind::Auto) return useful;

  const double budget =
      last ? kShareOfAllWork * work_ : kShareOfRecentWork * (work_ - work_at_spectrum_);
  const std::size_t worthwhile =
      std::clamp((last ? 1 : 2) * spectrum_draws_, kFewestSpectrumDraws, useful);
  const auto counts = std::views::iota(worthwhile, useful + 1);
  const auto beyond = std::ranges::partition_point(
      counts, [&](std::size_t count) { return fisher_spectrum_cost(count, d) <= budget; });
  return beyond == counts.begin() ? 0 : *std::ranges::prev(beyond);
}

MetricAdaptation::Change MetricAdaptation::refit_fisher(std::size_t length, bool last) {
  estimator_.fisher_scale(scale_);
  std::optional<Spectrum> spectrum;
  if (const std::size_t draws = affordable_draws(length, last); draws > 0) {
    spectrum = fisher_spectrum(history_.thinned(draws, length, scale_), scale_.size());
    spectrum_draws_ = draws;
    work_at_spectrum_ = work_;
  }
  const bool was_correlated = metric_.rank() > 0;
  if (!spectrum && was_correlated) return Change::None;
  metric_ = spectrum ? Metric::fit(scale_, *spectrum, kind_, gradient_cost_) : Metric(scale_);
  return was_correlated || metric_.rank() > 0 ? Change::Jump : Change::Drift;
}

}  // namespace worldfork::hamiltonian
