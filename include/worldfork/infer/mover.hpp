// What every Markov kernel is, and what applies one to a walker.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "worldfork/infer/chain_state.hpp"
#include "worldfork/trace/mentions.hpp"
#include "worldfork/trace/walker.hpp"

namespace worldfork {

class Mover;

/// A kernel at work on one walker.
class Move {
 public:
  virtual ~Move() = default;
  virtual void step(Chance& chance) = 0;
};

/// A transition that leaves a walker's target invariant. `worldfork::kernels` makes them.
struct Kernel {
  std::function<std::unique_ptr<Move>(Mover&)> bind;
  /// Whether it is of no use without a warm-up, or its first move depends on where that starts.
  bool needs_warmup = false;
  /// Whether it may run on several threads at once.
  bool concurrent = true;
  /// Whether it satisfies detailed balance, so that a step also serves as the step back.
  bool reversible = false;
};

/// What became of the proposals so far.
struct MoveCounts {
  std::size_t proposed = 0;
  std::size_t accepted = 0;
  std::size_t invalid = 0;  ///< Rejected for an invalid parameter, or a NaN or +inf weight.
};

/// Catches selectors that match no latent, across the movers of one kernel.
class Coverage {
 public:
  /// For selector number `index` of the kernel, which belongs to `owner`.
  Selector track(std::size_t index, const Selector& selector, const std::string& owner);
  /// Offers a latent to every selector, though no move has met it.
  void notice(const Address& address);
  /// Throws for the first name, or else selector, that has matched nothing.
  void check() const;

 private:
  struct Tracked {
    Selector selector;
    std::string owner;
    std::atomic<bool> matched = false;
  };
  Mentions mentions_;
  std::deque<Tracked> tracked_;
};

/// Where a kernel's tuning starts, and when it ends.
struct MoverOptions {
  std::size_t warmup = 0;  ///< Kernels tune themselves in this many first steps, and never after.
  Tuning tuning;           ///< Of an earlier mover of the same kernel.
  std::size_t steps = 0;   ///< Those that it had made.
  Monitor* monitor = nullptr;
  Coverage* coverage = nullptr;
  /// Where SMCP3 moves add their terms. Without it they are refused.
  double* log_weight = nullptr;
};

/// Applies one kernel to a started walker, which must outlive it. Once warm-up is over, a step
/// depends only on the walker's run, `tuning` and the `Chance`.
class Mover {
 public:
  Mover(const Kernel& kernel, Walker& walker, MoverOptions options = {});
  Mover(const Mover&) = delete;
  Mover& operator=(const Mover&) = delete;
  ~Mover();

  void step(Chance& chance);
  /// What the kernels have learnt.
  Tuning tuning() const;
  /// Whether a kernel has selected or changed this latent.
  bool covers(LatentId id) const { return id < covered_.size() && covered_[id]; }

  MoveCounts counts;
  /// What kernels report of their last transition, such as "diverging".
  std::map<std::string, Array> reports;

  // The rest is for moves.
  Walker& walker() const { return walker_; }
  std::size_t warmup() const { return options_.warmup; }
  std::size_t steps() const { return options_.steps; }
  bool warming() const { return steps() < warmup(); }
  void poll(std::size_t work) const {
    if (options_.monitor != nullptr) options_.monitor->poll(work);
  }
  /// A prefix for one move's names in `tuned`.
  Address enrol() { return {enrolled_++}; }
  /// The numbers of this name; empty at first. The reference lasts as long as the mover.
  std::vector<double>& tuned(const Address& name) { return options_.tuning[name]; }
  /// The names and numbers that `tuned` holds.
  const Tuning& tuned() const { return options_.tuning; }
  /// For a move that keeps what it learns elsewhere: `add` puts that into each `tuning()`.
  void contribute(std::function<void(Tuning&)> add) { contributions_.push_back(std::move(add)); }
  Selector track(const Selector& selector, const std::string& owner);
  void cover(LatentId id);
  /// The Metropolis-Hastings test of the walker's proposal, which it then accepts or rejects.
  /// `log_correction` is the kernel's own share of the ratio.
  bool settle(const Outcome& outcome, double log_correction, Chance& chance);
  bool has_weight() const { return options_.log_weight != nullptr; }
  /// In place of that test: takes the proposal, and adds its log ratio to the run's weight.
  void weigh(const Outcome& outcome, double log_correction);

 private:
  Walker& walker_;
  MoverOptions options_;
  std::size_t enrolled_ = 0;
  std::size_t selectors_ = 0;
  std::vector<bool> covered_;
  std::vector<std::function<void(Tuning&)>> contributions_;
  std::unique_ptr<Move> move_;
};

}  // namespace worldfork
