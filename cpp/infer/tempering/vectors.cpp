// Each half of the population moves by a shape fitted to the other half. A proposal that is fitted
// to the particle it moves holds on to it too little, which biases the evidence by about d² / N a
// stage. Relatives lie side by side, so the halves are nearly unrelated.
#include "infer/tempering/vectors.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worldfork/core/error.hpp"

namespace worldfork::tempering {
namespace {

constexpr std::size_t kMostExplained = 32;
/// Independent proposals are given up for a stage below the first rate. Above the second they need
/// no local moves, unless they have had several rounds.
constexpr double kPoorRate = 0.05, kGoodRate = 0.3;
constexpr std::size_t kRoundsAlone = 4;
constexpr double kLeastStep = 1e-12, kLargestStep = 2;
/// A peak matters above this log share of the evidence, and is missed if the target over an outline
/// is this many nats above the evidence there.
constexpr double kLeastLogShare = -7, kMissed = 3;
constexpr std::size_t kSharingRounds = 8, kJumpsPerRound = 5;
/// A narrow mode's basin is small, so a cheap density gets a wide search. Work is in nanoseconds.
constexpr std::size_t kMostSearched = 16'384, kLandmarks = 32;
constexpr double kSearchWork = 1e7, kDrawWork = 20;

}  // namespace

void check_vectors(const Density& density, const TemperingOptions& options) {
  constexpr double kCopies = 8;
  const auto d = static_cast<double>(density.dimension());
  if (d == 0) fail(Cause::Unsupported, "the model has no continuous latent to sample");
  if (options.kernel.bind) fail(Cause::Option, "a kernel moves the traces of a model, not vectors");
  if (kCopies * d * sizeof(double) * static_cast<double>(options.particles) >
      static_cast<double>(options.limits.memory)) {
    fail(Cause::Limit, options.particles, " particles of ", d, " dimensions do not fit in ",
         options.limits.memory, " bytes: use fewer, or raise the limit memory");
  }
}

std::unique_ptr<Vectors> Vectors::start(Density& density, const TemperingOptions& options, Key key,
                                        Monitor& monitor) {
  check_vectors(density, options);
  const std::size_t d = density.dimension();
  std::vector<double> theta(options.particles * d), finite(options.particles, 1);
  density.draw_references(key.split(0), theta);
  for (std::size_t i = 0; i < theta.size(); ++i) {
    if (!std::isfinite(theta[i])) finite[i / d] = 0;
  }
  auto path = reference_path(density, Ellipsoid(theta, finite, Ellipsoid(d)));
  return std::make_unique<Vectors>(std::move(path), std::move(theta), options.moves, key.split(1),
                                   monitor);
}

Vectors::Vectors(std::unique_ptr<Path> path, std::vector<double> theta, TemperedMoves kind, Key key,
                 Monitor& monitor)
    : moves_(std::move(path), key, monitor),
      kind_(kind),
      cloud_{moves_.path().density().dimension(), std::move(theta)},
      spare_{cloud_.dimension},
      outlines_{Outline(cloud_.dimension), Outline(cloud_.dimension)} {
  const std::size_t d = cloud_.dimension;
  cloud_.resize(cloud_.theta.size() / d);
  moves_.evaluate(cloud_);
  explain_zeros();
  const std::size_t best =
      std::ranges::max_element(cloud_.log_likelihood) - cloud_.log_likelihood.begin();
  moves_.choose_local(kind, std::span(cloud_.theta).subspan(best * d, d));
}

/// A compiled density does not tell an impossible datum from an invalid parameter.
void Vectors::explain_zeros() {
  const std::size_t d = cloud_.dimension;
  std::size_t zeros = 0, explained = 0;
  for (std::size_t i = 0; i < cloud_.size(); ++i) {
    if (cloud_.log_likelihood[i] > -kInfinity) continue;
    const auto row = std::span(cloud_.theta).subspan(i * d, d);
    if (!std::isfinite(std::accumulate(row.begin(), row.end(), cloud_.base[i]))) continue;
    if (++zeros > kMostExplained) continue;
    ++explained;
    try {
      if (std::string site = path().density().zero_density(row); !site.empty())
        zero_weight_ = std::move(site);
    } catch (const Error& error) {
      if (error.cause() != Cause::Numerical) throw;
      if (pardons_.count++ == 0) pardons_.first = error.what();
    }
  }
  if (explained > 0) pardons_.count = pardons_.count * zeros / explained;
}

void Vectors::fit(std::size_t half, double beta, std::span<const double> weights) {
  outlines_[0].fit(cloud_, half, weights.subspan(half), beta);
  outlines_[1].fit(cloud_, 0, weights.first(half), beta);
  for (std::size_t k = 0; k < 2; ++k) stations_[k] = {beta, &outlines_[k], stations_[k].step};
}

void Vectors::tune(double beta, std::span<const double> weights) {
  const std::size_t half = cloud_.size() / 2;
  fit(half, beta, weights);
  places_.assign(half, stations_.data());
  places_.resize(cloud_.size(), &stations_[1]);
  rounds_ = 0;
  independent_rate_ = 1;
}

void Vectors::select(std::span<const Lane> ancestors) {
  spare_.resize(ancestors.size());
  std::vector<const Station*> places(ancestors.size());
  for (std::size_t i = 0; i < ancestors.size(); ++i) {
    spare_.copy(i, cloud_, ancestors[i]);
    places[i] = places_[ancestors[i]];
  }
  std::swap(cloud_, spare_);
  places_ = std::move(places);
}

void Vectors::extend(std::size_t count) {
  const std::size_t size = cloud_.size();
  cloud_.resize(size + count);
  places_.resize(size + count);
  for (std::size_t i = size; i < size + count; ++i) {
    cloud_.copy(i, cloud_, i - count);
    places_[i] = places_[i - count];
  }
}

Estimate Vectors::log_normaliser(double guess) {
  const std::size_t d = cloud_.dimension;
  std::vector<double> scratch(2 * d);
  const auto log_ratios = [&](const Cloud& draws) {
    std::vector<double> ratios = draws.log_likelihood;
    for (std::size_t i = 0; i < ratios.size(); ++i) {
      if (ratios[i] == -kInfinity) continue;
      ratios[i] +=
          draws.base[i] - places_[i]->outline->log_density(&draws.theta[i * d], scratch.data());
    }
    return ratios;
  };
  return bridge(log_ratios(cloud_), log_ratios(moves_.proposals(places_)), guess);
}

std::vector<Peak> Vectors::recover_modes(double log_evidence, std::size_t count, Key key,
                                         Monitor& monitor) {
  if (kind_ != TemperedMoves::Auto) return {};
  const std::size_t d = cloud_.dimension;
  std::vector<double> scratch(2 * d);
  const auto is_missed = [&](const Peak& peak, const Outline& outline) {
    double excess = 0;
    for (std::size_t i = 0; i < peak.draws.size(); ++i) {
      if (!std::isfinite(peak.draws.base[i])) continue;
      excess += peak.draws.base[i] - outline.log_density(&peak.draws.theta[i * d], scratch.data()) -
                std::max(log_evidence, peak.log_mass) - kMissed;
    }
    return excess > 0;
  };
  Cloud landmarks{d};
  landmarks.resize(kLandmarks);
  for (std::size_t k = 0; k < kLandmarks; ++k)
    landmarks.copy(k, cloud_, k * cloud_.size() / kLandmarks);
  const double affordable = kSearchWork / (path().cost() + kDrawWork * static_cast<double>(d));
  count = std::max(count, std::min(kMostSearched, static_cast<std::size_t>(affordable)));
  std::vector<Peak> missed;
  for (Peak& peak : find_peaks(path().density(), landmarks, count, key, monitor)) {
    if (peak.log_mass < log_evidence + kLeastLogShare) break;
    if (!is_missed(peak, outlines_[0]) && !is_missed(peak, outlines_[1])) continue;
    for (Outline& outline : outlines_) outline.add(peak.at(1));
    missed.push_back(std::move(peak));
  }
  for (std::size_t round = 0; !missed.empty() && round < kSharingRounds; ++round) {
    for (std::size_t k = 0; k < kJumpsPerRound * missed.size(); ++k)
      moves_.independent(cloud_, places_);
    moves_.local(cloud_, places_);
  }
  return missed;
}

MoveCounts Vectors::move(std::size_t first) {
  const Moves::Stations stations = std::span(places_).subspan(first);
  MoveCounts counts;
  const auto rate = [&](Moves::Accepted accepted) {
    const std::size_t count = std::ranges::count(accepted, 1);
    counts.proposed += accepted.size();
    counts.accepted += count;
    return static_cast<double>(count) / static_cast<double>(accepted.size());
  };
  // Slow mixing asks for a better outline, which the particles can give once they have spread.
  if (first == 0 && rounds_ > 0 && rounds_ % kRoundsAlone == 0) {
    fit(std::ranges::count(places_, stations_.data()), stations_[0].beta,
        std::vector<double>(cloud_.size(), 1));
    independent_rate_ = 1;
  }
  const bool automatic = kind_ == TemperedMoves::Auto;
  if (kind_ == TemperedMoves::Independent || (automatic && independent_rate_ >= kPoorRate))
    independent_rate_ = rate(moves_.independent(cloud_, stations));
  const bool enough = ++rounds_ <= kRoundsAlone && independent_rate_ >= kGoodRate;
  if (kind_ == TemperedMoves::Independent || (automatic && enough)) return counts;

  // The rate among few particles says little, and they would follow their own history.
  const double gain = 2 * std::min(1.0, static_cast<double>(stations.size()) / 50);
  for (std::size_t k = 0; k < moves_.local_moves(); ++k) {
    const double error = rate(moves_.local(cloud_, stations)) - moves_.best_acceptance();
    stations_[0].step = stations_[1].step =
        std::clamp(step() * std::exp(gain * error), kLeastStep, kLargestStep);
  }
  return counts;
}

}  // namespace worldfork::tempering
