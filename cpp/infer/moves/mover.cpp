// The mover, and the kernels that combine others.
#include "worldfork/infer/mover.hpp"

#include <algorithm>
#include <cmath>

#include "worldfork/core/error.hpp"
#include "worldfork/infer/kernels.hpp"

namespace worldfork {

Selector Coverage::track(std::size_t index, const Selector& selector, const std::string& owner) {
  if (index == tracked_.size()) {
    Tracked& added = tracked_.emplace_back();
    added.owner = owner;
    added.matched = selector.is_all();
    added.selector = mentions_.track(selector, "the kernel " + owner);
  }
  return Selector::where([&tracked = tracked_.at(index)](const Address& address, SiteKind kind) {
    const bool match = tracked.selector(address, kind);
    if (match) tracked.matched = true;
    return match;
  });
}

void Coverage::notice(const Address& address) {
  for (Tracked& tracked : tracked_) {
    if (tracked.selector(address, SiteKind::Sample)) tracked.matched = true;
  }
}

void Coverage::check() const {
  mentions_.check();
  for (const Tracked& tracked : tracked_) {
    if (!tracked.matched)
      fail(Cause::Option, "the selector of the kernel ", tracked.owner, " matched no latent");
  }
}

Mover::Mover(const Kernel& kernel, Walker& walker, MoverOptions options)
    : walker_(walker), options_(std::move(options)) {
  if (!kernel.bind) fail(Cause::Option, "the kernel is empty");
  move_ = kernel.bind(*this);
}

Mover::~Mover() = default;

void Mover::step(Chance& chance) {
  move_->step(chance);
  if (walker_.has_leading_noise()) settle(walker_.propose({}, Stranded::Redraw, chance), 0, chance);
  ++options_.steps;
}

Tuning Mover::tuning() const {
  Tuning all = options_.tuning;
  for (const auto& add : contributions_) add(all);
  return all;
}

Selector Mover::track(const Selector& selector, const std::string& owner) {
  return options_.coverage != nullptr ? options_.coverage->track(selectors_++, selector, owner)
                                      : selector;
}

void Mover::cover(LatentId id) {
  if (id >= covered_.size()) covered_.resize(id + 1);
  covered_[id] = true;
}

bool Mover::settle(const Outcome& outcome, double log_correction, Chance& chance) {
  const bool accepted = chance.accepts(outcome.log_ratio() + log_correction);
  accepted ? walker_.accept() : walker_.reject();
  ++counts.proposed;
  counts.accepted += accepted ? 1 : 0;
  counts.invalid += outcome.invalid ? 1 : 0;
  poll(1000);
  return accepted;
}

void Mover::weigh(const Outcome& outcome, double log_correction) {
  const double log_ratio = outcome.possible() ? outcome.log_ratio() + log_correction : -kInfinity;
  if (!(log_ratio < kInfinity))
    fail(Cause::Numerical, "an smcp3 move has the log weight ", log_ratio);
  log_ratio > -kInfinity ? walker_.accept() : walker_.reject();
  *options_.log_weight += log_ratio;
  poll(1000);
}

namespace kernels {
namespace {

/// With weights, one part at random; without, all of them, `rounds` times.
struct Combination final : Move {
  void step(Chance& chance) override {
    if (!weights.empty()) return parts[chance.pick(weights)]->step(chance);
    for (std::size_t round = 0; round < rounds; ++round) {
      for (const auto& part : parts) part->step(chance);
      mover->poll(100);
    }
  }

  const Mover* mover = nullptr;
  std::vector<std::unique_ptr<Move>> parts;
  std::vector<double> weights;
  std::size_t rounds = 1;
};

Kernel combine(const char* name, std::vector<Kernel> parts, std::vector<double> weights,
               std::size_t rounds) {
  if (parts.empty() ||
      !std::ranges::all_of(parts, [](const Kernel& part) { return bool(part.bind); })) {
    fail(Cause::Option, name, " needs at least one kernel, and none may be empty");
  }
  Kernel whole{.needs_warmup = std::ranges::any_of(parts, &Kernel::needs_warmup),
               .concurrent = std::ranges::all_of(parts, &Kernel::concurrent)};
  // A cycle's way back would take its parts in the other order.
  whole.reversible =
      std::ranges::all_of(parts, &Kernel::reversible) && (parts.size() == 1 || !weights.empty());
  whole.bind = [parts = std::move(parts), weights = std::move(weights), rounds](Mover& mover) {
    auto combination = std::make_unique<Combination>();
    for (const Kernel& part : parts) combination->parts.push_back(part.bind(mover));
    combination->mover = &mover;
    combination->weights = weights;
    combination->rounds = rounds;
    return combination;
  };
  return whole;
}

}  // namespace

Kernel cycle(std::vector<Kernel> parts) { return combine("cycle", std::move(parts), {}, 1); }

Kernel mixture(std::vector<Kernel> parts, std::vector<double> weights) {
  if (weights.empty()) weights.assign(parts.size(), 1);
  if (weights.size() != parts.size()) {
    fail(Cause::Option, "mixture has ", weights.size(), " weights for ", parts.size(), " kernels");
  }
  for (const double weight : weights) {
    if (!(weight > 0 && std::isfinite(weight))) {
      fail(Cause::Option, "the weights of mixture must be positive and finite, not ", weight);
    }
  }
  return combine("mixture", std::move(parts), std::move(weights), 1);
}

Kernel repeat(Kernel part, std::size_t times) {
  if (times == 0) fail(Cause::Option, "repeat needs times of at least 1");
  return combine("repeat", {std::move(part)}, {}, times);
}

}  // namespace kernels
}  // namespace worldfork
