// Kernels that change several latents in one move: block Gibbs, adaptive Metropolis (Haario,
// Saksman and Tamminen 2001, refitted on windows that double and frozen after warm-up) and delayed
// acceptance (Christen and Fox 2005).
#include <map>
#include <utility>

#include "infer/moves/selection.hpp"
#include "worldfork/dist/transform.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {
namespace markov {
namespace {

constexpr double kFirstScale = 0.1;
constexpr double kFirstWindow = 25;
constexpr std::size_t kLargestUnasked = 64;  // dimensions in `correlated_walk`
constexpr double kClearCorrelation = 0.5;

/// Some continuous latents as one vector. Real numbers stand for themselves, so that a step needs
/// no bounds, which may depend on the other latents; simplexes and matrices are unconstrained.
class Coordinates {
 public:
  /// Reads them from the walker.
  void open(Walker& walker, std::span<const LatentId> ids, const char* kernel) {
    changes_.clear();
    pieces_.clear();
    position.clear();
    for (const LatentId id : ids) {
      const Latent& latent = walker.latent(id);
      if (latent.support == Support::Kind::Point) continue;
      if (!is_continuous(latent.support)) {
        fail(Cause::Unsupported, describe(latent), ": ", kernel,
             " takes Gaussian steps, which need a continuous latent");
      }
      const Array value = walker.value(id);
      Piece piece{.kind = latent.support, .first = position.size()};
      const Array theta = piece.plain() ? value : unconstrain({piece.kind}, value).array();
      position.insert(position.end(), theta.elements().begin(), theta.elements().end());
      piece.size = theta.size();
      pieces_.push_back(piece);
      changes_.push_back({.latent = id, .value = value});
    }
  }

  /// Makes `changes` lead to `theta`, and returns its log Jacobian.
  double place(std::span<const double> theta) {
    double log_jacobian = 0;
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      const auto share = theta.subspan(pieces_[i].first, pieces_[i].size);
      Array& value = changes_[i].value;
      if (pieces_[i].plain()) {
        value = Array(share, value.shape());
      } else {
        const Constrained point = constrain({pieces_[i].kind}, Array(share), value.shape());
        value = point.value.array();
        log_jacobian += point.log_jacobian.item();
      }
    }
    return log_jacobian;
  }
  std::span<const Change> changes() const { return changes_; }

  std::vector<double> position;

 private:
  struct Piece {
    Support::Kind kind;
    std::size_t first;
    std::size_t size = 0;
    bool plain() const { return kind == Support::Kind::Real || kind == Support::Kind::Ordered; }
  };
  std::vector<Change> changes_;
  std::vector<Piece> pieces_;
};

/// A move of all the latents of a selection, which is rejected if it changes which those are.
class Joint : public Move {
 protected:
  Joint(Mover& mover, const Selector& sites, const char* name, Selection::Filter filter = nullptr)
      : mover_(mover),
        walker_(mover.walker()),
        name_(name),
        selection_(mover, sites, name, filter) {}

  bool attempt(std::span<const Change> changes, double log_correction, Chance& chance) {
    const std::uint64_t structure = walker_.structure();
    const Outcome outcome = walker_.propose(changes, Stranded::Redraw, chance);
    if (outcome.possible() && walker_.structure() != structure && !same_members())
      log_correction = -kInfinity;
    log_ratio_ = outcome.log_ratio() + log_correction;
    restructured_ = outcome.restructured;
    return mover_.settle(outcome, log_correction, chance);
  }
  virtual bool same_members() { return selection_.ids() == members_; }

  void shake(Rng& rng, double scale) {
    trial_ = coordinates_.position;
    for (double& x : trial_) x += scale * rng.normal();
  }

  Mover& mover_;
  Walker& walker_;
  const char* name_;
  Selection selection_;
  std::vector<LatentId> members_;
  Coordinates coordinates_;
  std::vector<double> trial_;
  double log_ratio_ = 0;  // of the last attempt
  bool restructured_ = false;
};

class Redraw final : public Joint {
 public:
  Redraw(Mover& mover, const Selector& sites) : Joint(mover, sites, "block_gibbs") {}

  void step(Chance& chance) override {
    members_ = selection_.ids();
    std::vector<Change> changes;
    changes.reserve(members_.size());
    for (const LatentId id : members_) changes.push_back({id, Change::Kind::Redraw});
    if (!changes.empty()) attempt(changes, 0, chance);
  }
};

/// A Gaussian proposal whose covariance is learnt, held in a `Tuning`.
class Ellipsoid {
 public:
  Ellipsoid(std::vector<double>& numbers, std::size_t dimension) : d_(dimension) {
    if (numbers.size() != kHeader + d_ + 2 * d_ * d_) {
      numbers.clear();
      StepSize::append(numbers, kFirstScale);
      numbers.insert(numbers.end(), {0, kFirstWindow, 0});
      numbers.resize(kHeader + d_ + 2 * d_ * d_);
      for (std::size_t i = 0; i < d_; ++i) numbers[kHeader + d_ + d_ * d_ + i * (d_ + 1)] = 1;
    }
    numbers_ = numbers.data();
  }

  StepSize step() const { return StepSize(numbers_); }
  /// The largest share of one coordinate's variance that those before it explain, as a correlation.
  double correlation() const { return numbers_[5]; }

  void shake(Rng& rng, std::span<double> x) const {
    for (std::size_t j = 0; j < d_; ++j) {
      const double noise = step().size() * rng.normal();
      for (std::size_t i = j; i < d_; ++i) x[i] += factor()[i * d_ + j] * noise;
    }
  }

  /// `steps_left` of warm-up. A window grows to take in a rest that is too short for the next.
  void observe(std::span<const double> x, std::size_t steps_left) const {
    double& count = numbers_[3];
    double& window = numbers_[4];
    ++count;
    for (std::size_t i = 0; i < d_; ++i) {
      const double weighted = (x[i] - mean()[i]) * (count - 1) / count;
      for (std::size_t j = 0; j < d_; ++j) squares()[i * d_ + j] += weighted * (x[j] - mean()[j]);
    }
    for (std::size_t i = 0; i < d_; ++i) mean()[i] += (x[i] - mean()[i]) / count;
    const auto left = static_cast<double>(steps_left);
    const bool last = left <= count / 8;
    if (count < window || (!last && left < 2 * window)) return;
    refit(count);
    std::fill(mean(), factor(), 0);
    count = 0;
    window *= 2;
  }

 private:
  static constexpr std::size_t kHeader = StepSize::kNumbers + 3;
  double* mean() const { return numbers_ + kHeader; }
  double* squares() const { return mean() + d_; }
  double* factor() const { return squares() + d_ * d_; }

  // The covariance that the tuned proposal stands for counts as one draw for each dimension, which
  // keeps the estimate positive definite.
  void refit(double count) const {
    const auto d = static_cast<std::int64_t>(d_);
    const double best_step = 2.38 / std::sqrt(static_cast<double>(d));
    const Expr old = Array({factor(), d_ * d_}, {d, d}) * Expr(step().size() / best_step);
    const Expr covariance =
        (Array({squares(), d_ * d_}, {d, d}) + d * matmul(old, transpose(old))) /
        (count + static_cast<double>(d));
    const Expr lower = cholesky(covariance);
    if (!all(abs(lower) < kInfinity) || !all(diagonal(lower) > 0)) return;
    std::ranges::copy(lower.array().elements(), factor());
    step().reset(best_step);
    const Expr explained = 1.0 - diagonal(lower) * diagonal(lower) / diagonal(covariance);
    numbers_[5] = std::sqrt(std::max(0.0, max(explained, 0).item()));
  }

  std::size_t d_;
  double* numbers_;
};

class BlockWalk : public Joint {
 public:
  BlockWalk(Mover& mover, const Selector& sites, const char* name, std::optional<double> scale,
            std::optional<std::size_t> steps, Selection::Filter filter = nullptr)
      : Joint(mover, sites, name, filter), prefix_(mover.enrol()), scale_(scale), steps_(steps) {}

  void step(Chance& chance) override {
    members_ = selection_.ids();
    coordinates_.open(walker_, members_, name_);
    walk(steps_.value_or(coordinates_.position.size()), chance);
  }

 protected:
  /// One for each dimension that the block has had.
  Ellipsoid ellipsoid() {
    const std::size_t dimension = coordinates_.position.size();
    std::vector<double>*& numbers = ellipsoids_[dimension];
    if (numbers == nullptr) numbers = &mover_.tuned(Address(prefix_).append(Part(dimension)));
    return {*numbers, dimension};
  }

  void walk(std::size_t steps, Chance& chance) {
    std::vector<double>& position = coordinates_.position;
    if (position.empty()) return;
    const std::optional<Ellipsoid> shape = scale_ ? std::nullopt : std::optional(ellipsoid());
    const double target = 0.234 + 0.2 / static_cast<double>(position.size());
    double log_jacobian = coordinates_.place(position);
    for (std::size_t step = 0; step < steps; ++step) {
      shape ? shape->shake(chance.rng(), trial_ = position) : shake(chance.rng(), *scale_);
      const double trial_jacobian = coordinates_.place(trial_);
      if (attempt(coordinates_.changes(), trial_jacobian - log_jacobian, chance)) {
        position.swap(trial_);
        log_jacobian = trial_jacobian;
      }
      if (!shape || !mover_.warming()) continue;
      const auto first = [&] { return *std::ranges::find_first_of(selection_.ids(), members_); };
      const double best = restructured_ ? acceptance_at_rest(walker_, first(), chance) : 1;
      shape->step().tune(acceptance(log_ratio_) - target * best);
    }
    if (shape && mover_.warming()) shape->observe(position, mover_.warmup() - mover_.steps() - 1);
  }

  Address prefix_;

 private:
  std::optional<double> scale_;
  std::optional<std::size_t> steps_;
  std::map<std::size_t, std::vector<double>*> ellipsoids_;
};

/// Its members are the smallest families of real latents, taken from the run at each step, so the
/// way back takes the same ones or is rejected. Those families are usually the global parameters.
class CorrelatedWalk final : public BlockWalk {
 public:
  CorrelatedWalk(Mover& mover, const Selector& sites)
      : BlockWalk(mover, sites, "automatic", {}, {},
                  [](const Latent& latent) { return latent.support == Support::Kind::Real; }),
        useful_(mover.tuned(Address(prefix_).append(Part("useful")))) {}

  void step(Chance& chance) override {
    if (!mover_.warming() && (useful_.empty() || useful_[0] == 0)) return;
    members_ = smallest_families();
    coordinates_.open(walker_, members_, name_);
    const std::size_t dimension = coordinates_.position.size();
    if (dimension < 2) return;
    const bool correlated = ellipsoid().correlation() > kClearCorrelation;
    if (mover_.warming()) useful_ = {correlated ? 1.0 : 0.0};
    if (correlated || mover_.warming()) walk(correlated ? dimension + 2 : 1, chance);
  }

 private:
  bool same_members() override { return smallest_families() == members_; }

  const std::vector<LatentId>& smallest_families() {
    if (std::exchange(listed_, walker_.structure()) == walker_.structure()) return smallest_;
    std::unordered_map<Address, std::size_t> numbers;
    std::vector<std::pair<std::size_t, std::vector<LatentId>>> families;
    for (const LatentId id : selection_.ids()) {
      const Latent& latent = walker_.latent(id);
      const std::size_t number =
          numbers.try_emplace(latent.address.family(), families.size()).first->second;
      if (number == families.size()) families.emplace_back();
      families[number].first += latent.batch.size() * latent.event.size();
      families[number].second.push_back(id);
    }
    std::ranges::stable_sort(families, {}, [](const auto& family) { return family.first; });
    smallest_.clear();
    std::size_t total = 0;
    for (const auto& [size, ids] : families) {
      if ((total += size) <= kLargestUnasked)
        smallest_.insert(smallest_.end(), ids.begin(), ids.end());
    }
    return smallest_;
  }

  std::vector<double>& useful_;
  std::optional<std::uint64_t> listed_;
  std::vector<LatentId> smallest_;
};

class Delayed final : public Joint {
 public:
  Delayed(Mover& mover, const Selector& sites, kernels::CheapDensity cheap, double scale,
          std::optional<std::size_t> steps)
      : Joint(mover, sites, "delayed_acceptance"),
        cheap_(std::move(cheap)),
        scale_(scale),
        steps_(steps) {}

  void step(Chance& chance) override {
    members_ = selection_.ids();
    coordinates_.open(walker_, members_, name_);
    std::vector<double>& position = coordinates_.position;
    if (position.empty()) return;
    const Cheap first = evaluate(position);
    if (!std::isfinite(first.log_density)) {
      fail(Cause::Numerical, describe(walker_.latent(members_[0])),
           ": the cheap log density of delayed_acceptance is ", first.log_density, " at ",
           walker_.value(members_[0]),
           ", where the posterior is positive; it must be finite there");
    }
    Cheap current = first;
    bool moved = false;
    for (std::size_t step = 0; step < steps_.value_or(position.size()); ++step) {
      shake(chance.rng(), scale_);
      const Cheap trial = evaluate(trial_);
      mover_.poll(1000);
      if (!std::isfinite(trial.log_density) || !chance.accepts(trial.total() - current.total()))
        continue;
      position.swap(trial_);
      current = trial;
      moved = true;
    }
    if (!moved) {
      ++mover_.counts.proposed;
      return;
    }
    coordinates_.place(position);
    attempt(coordinates_.changes(), first.log_density - current.log_density, chance);
  }

 private:
  struct Cheap {
    double log_jacobian;
    double log_density;
    double total() const { return log_jacobian + log_density; }
  };

  Cheap evaluate(std::span<const double> theta) {
    const double log_jacobian = coordinates_.place(theta);
    SiteValues values;
    for (const Change& change : coordinates_.changes())
      values.emplace_back(walker_.latent(change.latent).address, change.value);
    return {log_jacobian, cheap_(values)};
  }

  kernels::CheapDensity cheap_;
  double scale_;
  std::optional<std::size_t> steps_;
};

}  // namespace

Kernel correlated_walk(Selector sites) {
  return {[sites = std::move(sites)](Mover& mover) {
    return std::make_unique<CorrelatedWalk>(mover, sites);
  }};
}

}  // namespace markov

namespace kernels {

Kernel block_gibbs(std::vector<Selector> groups, std::optional<double> scale, Scan scan) {
  markov::check_positive("block_gibbs", "scale", scale);
  if (groups.empty()) fail(Cause::Option, "block_gibbs needs at least one group");
  std::vector<Kernel> parts;
  parts.reserve(groups.size());
  for (Selector& group : groups) {
    parts.push_back({[sites = std::move(group), scale](Mover& mover) -> std::unique_ptr<Move> {
      if (scale) return std::make_unique<markov::BlockWalk>(mover, sites, "block_gibbs", scale, 1);
      return std::make_unique<markov::Redraw>(mover, sites);
    }});
  }
  return scan == Scan::Sweep ? cycle(std::move(parts)) : mixture(std::move(parts));
}

Kernel block_random_walk(Selector sites, std::optional<double> scale,
                         std::optional<std::size_t> steps) {
  markov::check_positive("block_random_walk", "scale", scale);
  markov::check_positive("block_random_walk", "steps", steps);
  return {[sites = std::move(sites), scale, steps](Mover& mover) {
    return std::make_unique<markov::BlockWalk>(mover, sites, "block_random_walk", scale, steps);
  }};
}

Kernel delayed_acceptance(Selector sites, CheapDensity cheap, double scale,
                          std::optional<std::size_t> steps) {
  markov::check_positive("delayed_acceptance", "scale", scale);
  markov::check_positive("delayed_acceptance", "steps", steps);
  if (!cheap) fail(Cause::Option, "delayed_acceptance needs a cheap log density");
  return {[sites = std::move(sites), cheap = std::move(cheap), scale, steps](Mover& mover) {
    return std::make_unique<markov::Delayed>(mover, sites, cheap, scale, steps);
  }};
}

}  // namespace kernels
}  // namespace worldfork
