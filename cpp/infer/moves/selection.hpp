// What the moves share: the latents that a selector takes, and the tuning of a step's size.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "worldfork/core/error.hpp"
#include "worldfork/infer/kernels.hpp"

namespace worldfork::markov {

/// The latents of the walker's current run that a selector takes.
class Selection {
 public:
  using Filter = bool (*)(const Latent&);

  Selection(Mover& mover, const Selector& selector, const std::string& owner,
            Filter filter = nullptr)
      : mover_(mover), selector_(mover.track(selector, owner)), filter_(filter) {}

  /// In the order they were reached.
  const std::vector<LatentId>& ids() {
    Walker& walker = mover_.walker();
    if (listed_ == walker.structure()) return ids_;
    listed_ = walker.structure();
    ids_.clear();
    for (const LatentId id : walker.latents()) {
      if (id >= verdicts_.size()) verdicts_.resize(id + 1);
      if (!verdicts_[id]) verdicts_[id] = selector_(walker.latent(id).address, SiteKind::Sample);
      if (verdicts_[id] != true || (filter_ != nullptr && !filter_(walker.latent(id)))) continue;
      ids_.push_back(id);
      mover_.cover(id);
    }
    return ids_;
  }

  /// For a latent chosen uniformly among `before`: log s(A|x′) - log s(A|x), where the walker
  /// stands at x′.
  double log_odds(std::size_t before) {
    const std::size_t after = ids().size();
    return after == before ? 0 : std::log(static_cast<double>(before) / static_cast<double>(after));
  }

 private:
  Mover& mover_;
  Selector selector_;
  Filter filter_;
  std::optional<std::uint64_t> listed_;
  std::vector<std::optional<bool>> verdicts_;
  std::vector<LatentId> ids_;
};

/// Whether it has a density on the reals, on some chart.
inline bool is_continuous(Support::Kind kind) {
  using enum Support::Kind;
  return kind != Integer && kind != Counts && kind != Mixed && kind != Point;
}

inline std::string describe(const Latent& latent) {
  return describe(latent.address, latent.location);
}

inline void check_positive(const char* kernel, const char* option, std::optional<double> value) {
  if (value && !(*value > 0 && std::isfinite(*value))) {
    fail(Cause::Option, "the ", option, " of ", kernel, " must be positive and finite, not ",
         *value);
  }
}

/// A step size in a `Tuning`, found by stochastic approximation. The gain falls only when the error
/// changes sign (Kesten 1958), so a size that starts far off gets there quickly.
class StepSize {
 public:
  static constexpr std::size_t kNumbers = 3;

  static void append(std::vector<double>& numbers, double size) {
    numbers.insert(numbers.end(), {size, 0, 0});
  }
  explicit StepSize(double* numbers) : numbers_(numbers) {}

  double size() const { return numbers_[0]; }
  void reset(double size) const { numbers_[0] = size, numbers_[1] = 4; }
  /// A positive `error` asks for a larger size.
  void tune(double error) const {
    double& turns = numbers_[1];
    double& last_error = numbers_[2];
    turns += error * last_error < 0 ? 1 : 0;
    last_error = error;
    const double root = std::sqrt(1 + turns);
    numbers_[0] = std::clamp(size() * std::exp(error / (root * std::sqrt(root))), 1e-150, 1e150);
  }

 private:
  double* numbers_;
};

inline double acceptance(double log_ratio) {
  return log_ratio >= 0 ? 1 : log_ratio < 0 ? std::exp(log_ratio) : 0;
}

/// The acceptance of one move that changes nothing at `id`. Randomness without a site keeps it
/// below one, and a step tuned to a rate that it cannot reach would shrink to nothing.
inline double acceptance_at_rest(Walker& walker, LatentId id, Chance& chance) {
  const Change change{.latent = id, .value = walker.value(id)};
  const double log_ratio = walker.propose({&change, 1}, Stranded::Redraw, chance).log_ratio();
  walker.reject();
  return acceptance(log_ratio);
}

/// Learns, in warm-up, whether some of `sites` are correlated; if so, moves those together.
Kernel correlated_walk(Selector sites);
/// Draws several of `sites` from their priors at once, as often as warm-up finds that to be of use.
Kernel leaps(Selector sites);
/// `kernels::automatic`'s single-site updates, on the sites that pass `filter`, which may be null.
Kernel automatic_updates(Selector sites, Selection::Filter filter);

}  // namespace worldfork::markov
