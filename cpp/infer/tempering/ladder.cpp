// Syed, Bouchard-Côté, Deligiannidis and Doucet (2022). The target is the product of the rungs'
// targets. Even and odd pairs swap in turn, and rounds of warm-up that double in length respace the
// rungs to equal rejection rates.
//
// Departures: the barrier is interpolated in log β, since a vague prior spreads it over many
// decades; and the first ladder, the starts and the shapes of the moves come from tempered SMC.
#include "infer/tempering/ladder.hpp"

#include <algorithm>
#include <cmath>

namespace worldfork::tempering {
namespace {

constexpr std::size_t kFreshDraws = 256;
constexpr std::size_t kShortestRound = 32;
/// Keeps the barrier rising, and the rungs apart, where no swap is rejected.
constexpr double kLeastRejection = 1e-4;
constexpr double kLargestStep = 2;

}  // namespace

Ladder::Ladder(const Path& path, std::span<const Landing> landings, std::size_t rungs,
               const ParallelTemperingOptions& options, Key key, Monitor& monitor)
    : landings_(landings),
      kind_(options.moves),
      steps_(options.steps),
      warmup_(options.warmup),
      rng_(key),
      moves_(path.clone(), key.split(0), monitor),
      cloud_{landings[0].sample.dimension},
      fresh_(cloud_),
      held_(cloud_),
      stations_(rungs),
      headings_(rungs),
      round_end_(kShortestRound),
      tally_(rungs - 1) {
  cloud_.resize(rungs);
  fresh_.resize(kFreshDraws);
  held_.resize(1);
  std::vector<double> betas{0}, stages{0};
  for (const Landing& landing : landings) {
    betas.push_back(landing.beta);
    stages.push_back(stages.back() + 1);
  }
  respace(betas, stages);
  for (std::size_t rung = 1; rung < rungs; ++rung) {
    const Landing& landing = landing_near(stations_[rung].beta);
    cloud_.copy(rung, landing.sample, rng_() % landing.sample.size());
    stations_[rung].step = landing.step;
    places_.push_back(&stations_[rung]);
  }
  moves_.choose_local(kind_, top());
}

std::vector<double> Ladder::betas() const {
  std::vector<double> betas(stations_.size());
  std::ranges::transform(stations_, betas.begin(), &Station::beta);
  return betas;
}

const Landing& Ladder::landing_near(double beta) const {
  return *std::ranges::min_element(landings_, {}, [&](const Landing& landing) {
    return std::abs(std::log(landing.beta / beta));
  });
}

void Ladder::respace(std::span<const double> betas, std::span<const double> barrier) {
  const std::size_t pairs = stations_.size() - 1;
  stations_.back().beta = 1;
  for (std::size_t rung = 1, k = 0; rung < pairs; ++rung) {
    const double level = barrier.back() * static_cast<double>(rung) / static_cast<double>(pairs);
    while (barrier[k + 1] < level) ++k;
    const double share = (level - barrier[k]) / (barrier[k + 1] - barrier[k]);
    stations_[rung].beta =
        k == 0 ? share * betas[1] : betas[k] * std::pow(betas[k + 1] / betas[k], share);
  }
  for (Station& station : std::span(stations_).subspan(1))
    station.outline = &landing_near(station.beta).outline;
}

void Ladder::redraw_bottom() {
  if (fresh_left_ == 0) {
    moves_.path().density().draw_references(Key{rng_()}, fresh_.theta);
    moves_.evaluate(fresh_);
    fresh_left_ = fresh_.size();
  }
  cloud_.copy(0, fresh_, --fresh_left_);
}

void Ladder::explore() {
  const bool independent = kind_ == TemperedMoves::Auto || kind_ == TemperedMoves::Independent;
  const std::size_t locals = kind_ == TemperedMoves::Independent ? 0 : moves_.local_moves();
  const double share = 1 / static_cast<double>(steps_ * (locals + (independent ? 1 : 0)));
  const double gain = is_warm() ? 0 : 2 / std::sqrt(static_cast<double>((scans_ + 10) * locals));
  const auto count = [&](Moves::Accepted accepted) {
    for (std::size_t i = 0; i < accepted.size(); ++i) tally_.acceptance[i] += share * accepted[i];
    return accepted;
  };
  for (std::size_t step = 0; step < steps_; ++step) {
    if (independent) count(moves_.independent(cloud_, places_));
    for (std::size_t k = 0; k < locals; ++k) {
      const Moves::Accepted accepted = count(moves_.local(cloud_, places_));
      for (std::size_t i = 0; gain > 0 && i < accepted.size(); ++i) {
        double& size = stations_[i + 1].step;
        size = std::min(size * std::exp(gain * (accepted[i] - moves_.best_acceptance())),
                        kLargestStep);
      }
    }
  }
}

void Ladder::swap_pairs() {
  const std::vector<double>& likelihoods = cloud_.log_likelihood;
  const auto gap = [&](std::size_t i) { return stations_[i + 1].beta - stations_[i].beta; };
  const auto chance = [&](std::size_t i) {
    return std::exp(std::min(0.0, gap(i) * (likelihoods[i] - likelihoods[i + 1])));
  };
  for (std::size_t i = 0; i + 1 < cloud_.size(); ++i) {
    tally_.log_ratios[i] = log_add(tally_.log_ratios[i], gap(i) * likelihoods[i]);
    if (likelihoods[i] == -kInfinity) continue;  // no spacing would make this swap possible
    tally_.rejection[i] += 1 - chance(i);
    ++tally_.swaps[i];
  }
  for (std::size_t i = scans_ % 2; i + 1 < cloud_.size(); i += 2) {
    if (!(rng_.uniform() < chance(i))) continue;
    held_.copy(0, cloud_, i);
    cloud_.copy(i, cloud_, i + 1);
    cloud_.copy(i + 1, held_, 0);
    std::swap(headings_[i], headings_[i + 1]);
  }
  if (headings_.back() == Heading::Up) headings_.back() = Heading::Down;
  if (std::exchange(headings_[0], Heading::Up) == Heading::Down) ++tally_.round_trips;
}

void Ladder::scan() {
  redraw_bottom();
  explore();
  swap_pairs();
  ++tally_.scans;
  ++scans_;
  if (scans_ > warmup_ || (scans_ != warmup_ && scans_ != round_end_)) return;
  if (tally_.scans >= kShortestRound) {
    std::vector<double> barrier{0};
    for (std::size_t i = 0; i < places_.size(); ++i)
      barrier.push_back(barrier.back() + tally_.rejection_rate(i) + kLeastRejection);
    respace(betas(), barrier);
  }
  // The last round takes in a rest that is too short for another.
  round_end_ = 4 * round_end_ > warmup_ ? warmup_ : 2 * round_end_;
  tally_ = Tally(places_.size());
}

}  // namespace worldfork::tempering
