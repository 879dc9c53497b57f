// Multi-path Pathfinder (Zhang, Carpenter, Gelman and Vehtari 2022, JMLR 23(306)). Each iterate θ
// of L-BFGS on the target t gives a Gaussian N(θ + Σ∇log t, Σ), where Σ is the estimate of the
// inverse Hessian, and each path keeps its Gaussian of highest ELBO.
//
// Departures. Σ is held in product form, and the optimiser steps by that same Σ. A draw is scored
// by the mixture of all paths, so that modes get their masses however many paths find each. Where t
// is zero in places, the ELBO is that of the Gaussian cut to the rest. The best Gaussian then takes
// a few natural-gradient steps in its mean and whitened scales, each kept only if it raises the
// ELBO: a path to the mode of a hierarchical model passes wide of the typical set.
#include "infer/pathfinder.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include "infer/hamiltonian/start.hpp"
#include "infer/pathfinder/gaussian.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/random/rng.hpp"

namespace worldfork::pathfinder {
namespace {

constexpr double kArmijo = 1e-4;
constexpr double kWolfe = 0.9;
constexpr double kNegligible = 40;  // nats, which a sum of doubles does not notice
constexpr int kMostRefinements = 25;
constexpr double kLeastRefinement = 0.05;  // nats
constexpr int kMostTrials = 60;
constexpr double kLeastGain = 1e-8;  // in nats, so that no constant in the density matters

/// The diagonal update of Gilbert and Lemaréchal (1989), equation 4.9.
void update_diagonal(Vector& diagonal, const Pair& pair) {
  const auto& [s, y] = pair;
  const double curvature = dot(s, y);
  double yy = 0, ss = 0;
  for (std::size_t i = 0; i < s.size(); ++i) {
    yy += y[i] * y[i] * diagonal[i];
    ss += s[i] * s[i] / diagonal[i];
  }
  for (std::size_t i = 0; i < s.size(); ++i) {
    const double outside = 1 - s[i] * s[i] / diagonal[i] / ss;
    const double variance = curvature / (yy / diagonal[i] * outside + y[i] * y[i]);
    if (variance > 0 && std::isnormal(variance)) diagonal[i] = variance;
  }
}

struct Path {
  Gaussian best;
  double elbo = -kInfinity;
  std::size_t iterations = 0;
};

class Explorer {
 public:
  Explorer(Density& density, const Settings& settings, Monitor& monitor)
      : density_(density), settings_(settings), monitor_(monitor), size_(density.dimension()) {}

  Path follow(Point point, Key key) {
    Rng rng(key);
    const Vector noise = standardised(normals(rng));
    Vector diagonal(size_, 1);
    std::deque<Pair> pairs;
    Path path;
    const auto offer = [&](const Gaussian& candidate) {
      const double value = elbo(candidate, noise);
      if (value > path.elbo) {
        path.best = candidate;
        path.elbo = value;
      }
      return value > -kInfinity;
    };
    const auto score = [&](const Gaussian& gaussian) {
      // Where the density rises up to a hard edge, the step leads far beyond it.
      if (!offer(gaussian))
        offer({{point.position, point.log_density, Vector(size_)}, diagonal, pairs});
    };
    for (bool settled = false;; ++path.iterations) {
      const Gaussian gaussian(point, diagonal, pairs);
      if (!settings_.only_ends) score(gaussian);
      if (settled || path.iterations == settings_.iterations) break;
      const double slope = dot(gaussian.step(), point.gradient);
      Point next = search(point, gaussian.step(), pairs.empty() ? 1 / std::sqrt(1 + slope) : 1);
      if (!(next.log_density > point.log_density)) break;
      settled = next.log_density - point.log_density < kLeastGain;

      Pair pair{next.position, point.gradient};
      for (std::size_t i = 0; i < size_; ++i) {
        pair.s[i] -= point.position[i];
        pair.y[i] -= next.gradient[i];
      }
      point = std::move(next);
      if (!(dot(pair.s, pair.y) > 1e-10 * std::sqrt(dot(pair.s, pair.s) * dot(pair.y, pair.y))))
        continue;
      update_diagonal(diagonal, pair);
      if (pairs.size() == settings_.history) pairs.pop_front();
      pairs.push_back(std::move(pair));
    }
    if (settings_.only_ends) score({point, diagonal, pairs});
    if (path.elbo > -kInfinity) refine(path, noise);
    return path;
  }

  void fill(Pool& pool, const std::vector<Gaussian>& mixture, Key key) {
    const auto count = static_cast<std::int64_t>(mixture.size() * settings_.draws);
    pool.theta = Array::uninitialised({count, static_cast<std::int64_t>(size_)});
    pool.log_target = Array::uninitialised({count});
    pool.log_proposal = Array::uninitialised({count});
    const double log_share = -std::log(static_cast<double>(mixture.size()));
    Rng rng(key);
    std::vector<Row> terms(mixture.size());
    for (std::size_t own = 0; own < mixture.size(); ++own) {
      for (std::size_t done = 0; done < settings_.draws; done += kTile) {
        Vector tile = normals(rng);
        terms[own] = mixture[own].draw(tile);
        for (std::size_t k = 0; k < mixture.size(); ++k) {
          if (k != own) terms[k] = mixture[k].log_density(tile);
        }
        const Row target = evaluate(tile);
        const std::size_t first = own * settings_.draws + done;
        const std::size_t taken = std::min(kTile, settings_.draws - done);
        std::copy_n(rows_.begin(), taken * size_, &pool.theta.fill_span()[first * size_]);
        for (std::size_t j = 0; j < taken; ++j) {
          pool.log_target.fill_span()[first + j] = target[j];
          pool.log_proposal.fill_span()[first + j] = log_share + log_sum(terms, j);
        }
      }
    }
  }

 private:
  static double log_sum(const std::vector<Row>& terms, std::size_t j) {
    double most = -kInfinity, sum = 0;
    for (const Row& row : terms) most = std::max(most, row[j]);
    for (const Row& row : terms) {
      if (row[j] > most - kNegligible) sum += row[j] == most ? 1 : std::exp(row[j] - most);
    }
    return most + std::log(sum);
  }

  Vector normals(Rng& rng) const {
    Vector tile(size_ * kTile);
    for (double& x : tile) x = rng.normal();
    return tile;
  }

  static Vector standardised(Vector tile) {
    for (auto row = tile.begin(); row != tile.end(); row += kTile) {
      const double spread = std::sqrt(std::inner_product(row, row + kTile, row, 0.0) / kTile);
      std::for_each(row, row + kTile, [=](double& x) { x /= spread; });
    }
    return tile;
  }

  void refine(Path& path, const Vector& noise) {
    Slope slope = slope_at(path.best, noise);
    double rate = 1;
    for (int k = 0; k < kMostRefinements; ++k) {
      const double promise =
          dot(slope.mean, slope.mean) + dot(slope.log_scale, slope.log_scale) / 2;
      if (!(rate * promise > kLeastRefinement)) break;
      Gaussian trial = path.best.moved(slope, rate);
      const double value = elbo(trial, noise);
      if (!(value > path.elbo)) {
        rate /= 2;
        continue;
      }
      path.best = std::move(trial);
      path.elbo = value;
      slope = slope_at(path.best, noise);
      rate = std::min(1.0, 1.25 * rate);
    }
  }

  /// NaN if the target is zero at some draw, where gradients tell nothing.
  Slope slope_at(const Gaussian& gaussian, const Vector& noise) {
    Slope slope{Vector(size_), Vector(size_, 1)};
    for (const double sign : {1.0, -1.0}) {
      Vector tile = noise;
      for (double& x : tile) x *= sign;
      gaussian.draw(tile);
      const Row target = evaluate(tile, true);
      for (std::size_t i = 0; i < size_; ++i) {
        for (std::size_t j = 0; j < kTile; ++j) {
          tile[i * kTile + j] = std::isfinite(target[j]) ? gradients_[j * size_ + i] : kNaN;
        }
      }
      gaussian.pull_back(tile);
      for (std::size_t k = 0; k < tile.size(); ++k) {
        slope.mean[k / kTile] += tile[k] / (2 * kTile);
        slope.log_scale[k / kTile] += sign * noise[k] * tile[k] / (2 * kTile);
      }
    }
    return slope;
  }

  Row evaluate(const Vector& tile, bool with_gradients = false) {
    for (std::size_t i = 0; i < size_; ++i) {
      for (std::size_t j = 0; j < kTile; ++j) rows_[j * size_ + i] = tile[i * kTile + j];
    }
    Row values{}, rest{};
    if (!with_gradients) density_.split(rows_, values, rest);
    for (std::size_t j = 0; j < kTile; ++j) values[j] += rest[j];
    // The two terms may be infinite where their sum is not, as outside a narrow guide.
    if (with_gradients || std::ranges::any_of(values, [](double x) { return std::isnan(x); })) {
      density_.gradient(rows_, values, gradients_);
    }
    monitor_.poll(static_cast<std::size_t>(kTile * density_.cost()) + rows_.size());
    return values;
  }

  /// From the draws that `noise` and its negative give.
  double elbo(const Gaussian& gaussian, const Vector& noise) {
    double sum = 0, inside = 0;
    for (const double sign : {1.0, -1.0}) {
      Vector tile = noise;
      for (double& x : tile) x *= sign;
      const Row own = gaussian.draw(tile);
      const Row target = evaluate(tile);
      for (std::size_t j = 0; j < kTile; ++j) {
        if (!std::isfinite(target[j] - own[j])) continue;
        sum += target[j] - own[j];
        ++inside;
      }
    }
    return inside > 0 ? sum / inside + std::log(inside / (2 * kTile)) : -kInfinity;
  }

  /// A point that meets the weak Wolfe conditions, by doubling and bisection; else the last that
  /// rose enough; else `from`.
  Point search(const Point& from, const Vector& direction, double length) {
    const double slope = dot(direction, from.gradient);
    Point best = from, trial = from;
    double low = 0, high = kInfinity;
    for (int k = 0; k < kMostTrials && slope > 0; ++k) {
      for (std::size_t i = 0; i < size_; ++i) {
        trial.position[i] = from.position[i] + length * direction[i];
      }
      density_.gradient(trial.position, {&trial.log_density, 1}, trial.gradient);
      monitor_.poll(static_cast<std::size_t>(density_.cost()) + size_);
      const double gain = trial.log_density - from.log_density;
      const double ahead = dot(direction, trial.gradient);
      if (std::isfinite(gain + ahead) && gain >= kArmijo * length * slope) {
        std::swap(best, trial);
        if (ahead <= kWolfe * slope) break;
        low = length;
      } else {
        if (length * slope < kLeastGain) break;
        high = length;
      }
      length = high < kInfinity ? (low + high) / 2 : 2 * length;
    }
    return best;
  }

  Density& density_;
  const Settings& settings_;
  Monitor& monitor_;
  std::size_t size_;
  Vector rows_ = Vector(size_ * kTile), gradients_ = rows_;
};

}  // namespace

Pool explore(Density& density, std::span<const SiteValues> starts, const Settings& settings,
             Key key, Monitor& monitor) {
  Explorer explorer(density, settings, monitor);
  Pool pool;
  std::vector<Gaussian> mixture;
  monitor.progress.total = starts.size();
  for (std::size_t k = 0; k < starts.size(); monitor.progress.done = ++k) {
    const Key own = key.split(0).split(k);
    Path path = explorer.follow(hamiltonian::find_start(density, starts[k], own.split(0), monitor),
                                own.split(1));
    pool.elbos.push_back(path.elbo);
    pool.iterations.push_back(static_cast<double>(path.iterations));
    if (path.elbo > -kInfinity) mixture.push_back(std::move(path.best));
  }
  if (mixture.empty()) {
    fail(Cause::Numerical, "pathfinder found no Gaussian whose draws have a finite log density: ",
         "bound the latents to where the model is defined, or give a start with init=");
  }
  explorer.fill(pool, mixture, key.split(1));
  return pool;
}

Pool explore_from(Density& density, const hamiltonian::Start& start, const Settings& settings,
                  Key key, Monitor& monitor) {
  Explorer explorer(density, settings, monitor);
  const Path path = explorer.follow(start, key.split(0));
  Pool pool;
  pool.elbos = {path.elbo};
  pool.iterations = {static_cast<double>(path.iterations)};
  if (path.elbo > -kInfinity) explorer.fill(pool, {path.best}, key.split(1));
  return pool;
}

}  // namespace worldfork::pathfinder
