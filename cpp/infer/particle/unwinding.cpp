// Resample-move inside conditional SMC. Given a filter's final run, the state that it had before
// each move follows the kernel's reversal, which for a reversible kernel is the kernel. So the
// moves are applied from the last barrier backwards; the retained lane then enters each barrier as
// the backward move left it, and leaves as that move found it.
#include "infer/particle/unwinding.hpp"

#include <algorithm>
#include <unordered_map>

#include "worldfork/core/error.hpp"

namespace worldfork::particle {
namespace {

bool same(const Array& a, const Array& b) {
  return a.shape() == b.shape() && a.dtype() == b.dtype() &&
         std::ranges::equal(a.elements(), b.elements());
}

/// What takes the latents `from` to those of the stages `to`.
Landing difference(const SiteValues& from, std::span<const Stage> to) {
  std::unordered_map<Address, const Array*> unmatched;
  for (const auto& [address, value] : from) unmatched.emplace(address, &value);
  Landing landing;
  for (const Stage& stage : to) {
    for (const auto& [address, value] : stage.latents) {
      const auto old = unmatched.extract(address);
      if (old.empty() || !same(*old.mapped(), value)) {
        landing.values.emplace_back(address, value);
      } else if (value.dtype() != DType::Real) {
        landing.equal.push_back(address);
      }
    }
  }
  for (const auto& [address, value] : unmatched) landing.removed.push_back(address);
  return landing.empty() ? Landing{} : landing;
}

}  // namespace

Unwinder::Unwinder(const Model& model, const SmcOptions& options, Monitor& monitor)
    : model_(model),
      options_(options),
      monitor_(monitor),
      policy_(options.policy),
      mover_(options.rejuvenate) {
  policy_.pins = &pins_;
}

std::unique_ptr<Population> Unwinder::one_run(Key key, Selector movable) {
  return model_.populate({.key = key,
                          .watch = Selector::kind(SiteKind::Sample),
                          .movable = std::move(movable),
                          .lag = options_.lag,
                          .returns = false,
                          .limits = options_.limits,
                          .monitor = &monitor_});
}

bool Unwinder::advance(Population& run, std::span<const std::pair<Address, Array>> latents,
                       Sink* sink) {
  pins_.values = latents;
  return run.advance({.policy = &policy_, .sink = sink});
}

Trajectory Unwinder::divide(const SiteValues& latents, Key key, std::size_t most) {
  const std::unique_ptr<Population> run = one_run(key, {});
  Trajectory divided;
  for (bool waiting = true; waiting && divided.stages.size() < most;) {
    Ancestry reached(1, options_.limits.memory);
    waiting = advance(*run, latents, &reached);
    read_stage(reached.generations().back(), 0, divided.stages.emplace_back());
  }
  return divided;
}

Trajectory Unwinder::unwind(Trajectory run, Chance& chance) {
  for (std::size_t barrier = run.stages.size() - 1; barrier > 0; --barrier) {
    const std::unique_ptr<Population> prefix = one_run(chance.key(), options_.anchors);
    for (std::size_t index = 0; index < barrier; ++index)
      advance(*prefix, run.latents(index), nullptr);
    mover_.move(*prefix, policy_, [&](Lane /*lane*/) { return chance.key(); }, monitor_);
    Ancestry sites(1, options_.limits.memory);
    prefix->paths(sites);
    Stage before;
    read_stage(sites.generations().back(), 0, before);
    run.stages[barrier].landing = difference(before.latents, std::span(run.stages).first(barrier));
    if (run.stages[barrier].landing.empty()) continue;
    std::ranges::move(divide(before.latents, chance.key(), barrier).stages, run.stages.begin());
  }
  return run;
}

void Unwinder::land(Population& lanes, Lane lane, const Stage& stage, Chance& chance) const {
  if (stage.landing.empty()) return;
  const auto move = [&](Lane /*lane*/, Walker& walker) {
    std::vector<Change> changes;
    for (const auto& [address, value] : stage.landing.values) {
      changes.push_back({.latent = walker.id_of(address).value(), .value = value});
    }
    for (const Address& address : stage.landing.removed) {
      changes.push_back({.latent = walker.id_of(address).value(), .kind = Change::Kind::Release});
    }
    Outcome outcome = walker.propose(changes, Stranded::Reject, chance);
    if (outcome.restructured) {
      // A whole number was drawn again under a law of another kind, and happened to keep its value.
      walker.reject();
      for (const Address& address : stage.landing.equal) {
        const std::optional<LatentId> id = walker.id_of(address);
        if (id && walker.has(*id)) changes.push_back({.latent = *id, .value = walker.value(*id)});
      }
      outcome = walker.propose(changes, Stranded::Reject, chance);
    }
    if (!outcome.possible() || outcome.restructured) {
      walker.reject();
      fail(Cause::Model,
           "the retained run could not repeat one of its moves: draw all of the model's randomness "
           "with sample");
    }
    walker.accept();
  };
  lanes.revise({.policy = &options_.policy, .subset = {&lane, 1}, .move = move});
}

}  // namespace worldfork::particle
