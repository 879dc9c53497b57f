// Independent proposals (Chopin 2002), the random walk at the scale of Roberts, Gelman and Gilks
// (1997), and HMC with the covariance as its inverse mass (Buchholz, Chopin and Jacob 2021). Each
// local step is jittered widely, since one size must serve modes and necks of many widths.
#include "infer/tempering/moves.hpp"

#include <algorithm>
#include <cmath>

#include "graph/lanes/kernels.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/core/executor.hpp"

namespace worldfork::tempering {
namespace {

constexpr double kPartWork = 20'000;
constexpr std::size_t kLargestWalk = 3;  // dimensions in which a walk is chosen over HMC
/// A quarter of a Gaussian's period takes a particle to an independent place.
constexpr double kQuarterPeriod = 1.57;
constexpr double kMostLeaps = 32;
/// A squared momentum that ends a trajectory. It would fly to where an ODE, say, is stiff.
constexpr double kDivergent = 200;

}  // namespace

Moves::Moves(std::unique_ptr<Path> path, Key key, Monitor& monitor)
    : rng_(key), monitor_(monitor), d_(path->density().dimension()), trial_{d_}, scratch_(2 * d_) {
  paths_.push_back(std::move(path));
}

template <class Work>
void Moves::in_parts(std::size_t rows, const Work& work) {
  const double cost = path().cost() + 1;
  const std::size_t each = 4 * static_cast<std::size_t>(std::ceil(kPartWork / cost / 4));
  const auto part_work = static_cast<std::size_t>(cost * static_cast<double>(std::min(each, rows)));
  const std::size_t parts = (rows + each - 1) / each;
  const std::size_t workers =
      path().concurrent() ? std::min(parts, workers_for(monitor_.executor, parts * part_work)) : 1;
  while (paths_.size() < workers) paths_.push_back(path().clone());
  for_each_part(monitor_.executor, workers, parts, [&](std::size_t part, std::size_t worker) {
    work(*paths_[worker], part * each, std::min(each, rows - part * each));
    if (worker == 0) monitor_.poll(part_work);
  });
}

void Moves::evaluate(Cloud& cloud) {
  in_parts(cloud.size(), [&](Path& path, std::size_t first, std::size_t count) {
    path.evaluate(std::span(cloud.theta).subspan(first * d_, count * d_),
                  std::span(cloud.base).subspan(first, count),
                  std::span(cloud.log_likelihood).subspan(first, count));
    for (std::size_t i = first; i < first + count; ++i) {
      // A density may take θ to be finite.
      const double sum = squared_norm(&cloud.theta[i * d_], d_) + cloud.base[i];
      if (!std::isfinite(sum + cloud.log_likelihood[i])) cloud.log_likelihood[i] = -kInfinity;
    }
  });
}

void Moves::choose_local(TemperedMoves moves, std::span<const double> theta) {
  hamiltonian_ =
      moves == TemperedMoves::Hamiltonian || (moves == TemperedMoves::Auto && d_ > kLargestWalk);
  if (!hamiltonian_) return;
  try {
    path().gradients(theta, std::span(scratch_).first(d_), std::span(scratch_).last(d_));
  } catch (const Error& refusal) {
    if (refusal.cause() != Cause::Unsupported || moves != TemperedMoves::Auto) throw;
    hamiltonian_ = false;
  }
}

double Moves::best_acceptance() const {
  return hamiltonian_ ? 0.7 : 0.234 + 0.2 / static_cast<double>(d_);
}

std::size_t Moves::local_moves() const { return hamiltonian_ ? 1 : d_ + 1; }

void Moves::draw(Op noise, std::size_t count, std::vector<double>& values, double parameter) {
  values.resize(lanes::padded(count));
  lane_noise_kernels().draw[static_cast<int>(noise) - static_cast<int>(Op::Uniform)](
      {.result = values.data(),
       .rows = 1,
       .lanes = values.size(),
       .operands = {{&parameter, 0, true}},
       .key = rng_(),
       .lane_count = 1});
}

void Moves::begin(Stations stations) {
  trial_.resize(stations.size());
  corrections_.assign(stations.size(), 0);
  draw(Op::Normal, stations.size() * d_, normals_);
  draw(Op::Uniform, stations.size(), noise_);
  shapes_.resize(stations.size());
  for (std::size_t i = 0; i < stations.size(); ++i)
    shapes_[i] = &stations[i]->outline->pick(noise_[i]);
}

Moves::Accepted Moves::settle(Cloud& cloud, Stations stations) {
  draw(Op::Uniform, stations.size(), noise_);
  lane_elementwise_kernels().plain[static_cast<std::size_t>(Op::Log)](
      {.result = noise_.data(), .rows = 1, .lanes = noise_.size(), .operands = {{noise_.data()}}});
  accepted_.resize(stations.size());
  for (std::size_t i = 0, row = cloud.size() - stations.size(); i < stations.size(); ++i, ++row) {
    const double log_ratio =
        trial_.base[i] - cloud.base[row] + corrections_[i] +
        stations[i]->beta * (trial_.log_likelihood[i] - cloud.log_likelihood[row]);
    accepted_[i] = noise_[i] < log_ratio ? 1 : 0;
    if (accepted_[i] != 0) cloud.copy(row, trial_, i);
  }
  monitor_.poll(10 * d_ * stations.size());
  return accepted_;
}

const Cloud& Moves::proposals(Stations stations) {
  begin(stations);
  const double half_df = Outline::degrees_of_freedom(d_) / 2;
  draw(Op::Gamma, stations.size(), noise_, half_df);
  for (std::size_t i = 0; i < stations.size(); ++i) {
    double* const to = &trial_.theta[i * d_];
    shapes_[i]->colour(&normals_[i * d_], to);
    const double stretch = std::sqrt(half_df / noise_[i]);
    for (std::size_t j = 0; j < d_; ++j) to[j] = shapes_[i]->mean()[j] + stretch * to[j];
  }
  evaluate(trial_);
  return trial_;
}

Moves::Accepted Moves::independent(Cloud& cloud, Stations stations) {
  const std::size_t first = cloud.size() - proposals(stations).size();
  for (std::size_t i = 0; i < stations.size(); ++i) {
    corrections_[i] = stations[i]->outline->log_ratio(&cloud.theta[(first + i) * d_],
                                                      &trial_.theta[i * d_], scratch_.data());
  }
  return settle(cloud, stations);
}

Moves::Accepted Moves::local(Cloud& cloud, Stations stations) {
  begin(stations);
  std::ranges::copy(std::span(cloud.theta).last(trial_.theta.size()), trial_.theta.begin());
  draw(Op::Uniform, stations.size(), noise_);
  hamiltonian_ ? leap(stations) : walk(stations);
  evaluate(trial_);
  return settle(cloud, stations);
}

void Moves::walk(Stations stations) {
  const double best = 2.38 / std::sqrt(static_cast<double>(d_));
  for (std::size_t i = 0; i < stations.size(); ++i) {
    shapes_[i]->colour(&normals_[i * d_], scratch_.data());
    const double step = best * stations[i]->step * (0.1 + 2.4 * noise_[i] * noise_[i]);
    for (std::size_t j = 0; j < d_; ++j) trial_.theta[i * d_ + j] += step * scratch_[j];
  }
}

void Moves::leap(Stations stations) {
  const double best = 1.2 / std::pow(static_cast<double>(d_), 0.25);
  double mean_step = 0;
  for (std::size_t i = 0; i < stations.size(); ++i) {
    mean_step += best * stations[i]->step / static_cast<double>(stations.size());
    noise_[i] = best * stations[i]->step * (0.25 + 1.5 * noise_[i]);
  }
  const auto leaps = static_cast<int>(std::min(std::ceil(kQuarterPeriod / mean_step), kMostLeaps));
  forces_.resize(trial_.theta.size());
  slopes_.resize(trial_.theta.size());
  in_parts(stations.size(), [&](Path& path, std::size_t first, std::size_t count) {
    const auto part = [&](std::vector<double>& all) {
      return std::span(all).subspan(first * d_, count * d_);
    };
    for (int leap = 0; leap <= leaps; ++leap) {
      path.gradients(part(trial_.theta), part(forces_), part(slopes_));
      for (std::size_t i = first; i < first + count; ++i) {
        double *momentum = &normals_[i * d_], *force = &forces_[i * d_], *change = &slopes_[i * d_];
        if (leap == 0) corrections_[i] = squared_norm(momentum, d_) / 2;
        for (std::size_t j = 0; j < d_; ++j) force[j] += stations[i]->beta * change[j];
        shapes_[i]->pull_back(force, change);
        const double kick = leap == 0 || leap == leaps ? noise_[i] / 2 : noise_[i];
        for (std::size_t j = 0; j < d_; ++j) momentum[j] += kick * change[j];
        // The test is the same both ways along a trajectory, so rejecting by it keeps the balance.
        const double most = leap == leaps ? kInfinity : kDivergent + 4 * static_cast<double>(d_);
        if (!(squared_norm(momentum, d_) < most)) corrections_[i] = -kInfinity;
        if (corrections_[i] == -kInfinity) {  // it waits where the density is cheap
          std::ranges::copy(shapes_[i]->mean(), &trial_.theta[i * d_]);
          continue;
        }
        if (leap == leaps) {
          corrections_[i] -= squared_norm(momentum, d_) / 2;
          continue;
        }
        shapes_[i]->colour(momentum, change);
        for (std::size_t j = 0; j < d_; ++j) trial_.theta[i * d_ + j] += noise_[i] * change[j];
      }
    }
  });
}

}  // namespace worldfork::tempering
