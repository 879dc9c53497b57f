// NUTS and HMC within Gibbs. Where the engine gives the full conditional, a transition on it needs
// no correction. A block gives only its own density t; a transition that is reversible for t is
// then a proposal, accepted with γ(x′) t(x) / (γ(x) t(x′)), so an incomplete t only slows mixing.
#include <map>

#include "infer/hamiltonian/chain.hpp"
#include "infer/moves/selection.hpp"
#include "worldfork/dist/block.hpp"
#include "worldfork/dist/transform.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/infer/blocks.hpp"

namespace worldfork::kernels {
namespace {

using worldfork::hamiltonian::Chain;
using worldfork::hamiltonian::kPadding;
using worldfork::hamiltonian::Rows;
using worldfork::hamiltonian::State;
using worldfork::hamiltonian::Transition;

bool has_gradient(const Latent& latent) { return markov::is_continuous(latent.support); }

/// A block's own density, over the walker's current value of it.
class OwnDensity final : public Conditional {
 public:
  OwnDensity(Mover& mover, LatentId id, Chance& chance)
      : mover_(mover),
        id_(id),
        chance_(chance),
        law_(mover.walker().law(id)),
        old_(mover.walker().value(id)) {
    const Latent& latent = mover.walker().latent(id);
    if (!is_block(law_)) {
      fail(
          Cause::Unsupported, markov::describe(latent),
          " has no gradient: on the worlds engine, and where only some runs have a latent, only a ",
          "Block has one. The model must be recorded as a graph; if a latent is inside a branch, ",
          "draw it before the branch, or use wf.mh or a particle method");
    }
    density_ = site_density(sample_site(latent.address, latent.location, law_, latent.batch));
  }

  std::size_t dimension() const override { return density_->dimension(); }
  double cost() const override { return density_->cost(); }
  void get(std::span<double> theta) override {
    std::ranges::copy(unconstrain(law_.support(), old_).array().elements(), theta.begin());
  }
  void set(std::span<const double> theta) override {
    const Change change{
        .latent = id_,
        .value = constrain(law_.support(), Array(theta), old_.shape()).value.array()};
    const double log_correction = sum(law_.log_prob(old_) - law_.log_prob(change.value)).item();
    mover_.settle(mover_.walker().propose({&change, 1}, Stranded::Redraw, chance_), log_correction,
                  chance_);
  }
  double gradient(std::span<const double> theta, std::span<double> gradient) override {
    double log_density = 0;
    density_->gradient(theta, {&log_density, 1}, gradient);
    return log_density;
  }

 private:
  Mover& mover_;
  LatentId id_;
  Chance& chance_;
  Law law_;
  Array old_;
  std::unique_ptr<Density> density_;
};

class Hamiltonian final : public Move {
 public:
  Hamiltonian(Mover& mover, const Selector& sites, const HamiltonianSettings& settings)
      : mover_(mover),
        walker_(mover.walker()),
        selection_(mover, sites, settings.steps == 0 ? "nuts" : "hmc", has_gradient),
        settings_(settings),
        prefix_(mover.enrol()) {
    settings_.warmup = mover.warmup();
    mover.contribute([this](Tuning& tuning) {
      for (const auto& [block, chain] : chains_) chain.save(tuning, names_.at(block));
    });
  }

  void step(Chance& chance) override {
    if (members_ != selection_.ids()) {
      members_ = selection_.ids();
      conditional_ = members_.empty() ? nullptr : walker_.conditional(members_);
    }
    if (conditional_ != nullptr) {
      ++mover_.counts.proposed;
      mover_.counts.accepted += transition(*conditional_, members_[0], chance) ? 1 : 0;
      return;
    }
    for (std::size_t i = 0; i < selection_.ids().size(); ++i) {
      OwnDensity own(mover_, selection_.ids()[i], chance);
      transition(own, selection_.ids()[i], chance);
    }
  }

 private:
  /// Returns whether it moved.
  bool transition(Conditional& target, LatentId first, Chance& chance) {
    const std::size_t d = target.dimension();
    if (d == 0) return false;
    if (vectors_.stride() < d + kPadding) vectors_ = Rows(3, d + kPadding);
    const std::span start(vectors_[0], d);
    const std::span request(vectors_[1], d);
    const std::span gradient(vectors_[2], d);
    target.get(start);
    const State state{start, target.gradient(start, gradient), gradient};
    const auto finite = [](double x) { return std::isfinite(x); };
    if (!finite(state.log_density) || !std::ranges::all_of(gradient, finite)) {
      fail(Cause::Numerical, markov::describe(walker_.latent(first)),
           ": the gradient of this or a later latent is not ",
           "finite where the chain stands, as on the edge of a support; give another start with "
           "init");
    }

    auto [entry, added] = chains_.try_emplace({first, d}, settings_, state, target.cost(), Key{});
    Chain& chain = entry->second;
    if (added) {
      Address& name = names_[entry->first];
      name = Address(prefix_).append(Part(d)).append(walker_.latent(first).address);
      if (!mover_.warming() && Chain::is_saved(mover_.tuned(), name))
        chain.restore(mover_.tuned(), name);
    }
    chain.move_to(state);
    if (!mover_.warming()) chain.end_warmup();
    chain.rekey(chance.key());
    chain.begin(request.data());
    while (!chain.answer(target.gradient(request, gradient), gradient.data(), request.data())) {
      mover_.poll(static_cast<std::size_t>(20 * target.cost()));
    }
    report(chain.last_transition());
    if (std::ranges::equal(chain.position(), start)) return false;
    target.set(chain.position());
    return true;
  }

  // A step may hold several transitions, and has diverged if any did.
  void report(const Transition& last) {
    auto& reports = mover_.reports;
    reports["diverging"] = {last.diverged || reports["diverging"].item() != 0 ? 1.0 : 0.0,
                            DType::Bool};
    reports["n_steps"] = {reports["n_steps"].item() + last.steps, DType::Int};
    reports["step_size"] = last.step_size;
    reports["energy"] = last.energy;
    if (settings_.steps != 0) return;
    reports["tree_depth"] = {static_cast<double>(last.depth), DType::Int};
    reports["reached_max_treedepth"] = {last.exhausted ? 1.0 : 0.0, DType::Bool};
  }

  Mover& mover_;
  Walker& walker_;
  markov::Selection selection_;
  HamiltonianSettings settings_;
  Address prefix_;
  std::vector<LatentId> members_;
  std::unique_ptr<Conditional> conditional_;
  using Block = std::pair<LatentId, std::size_t>;  // its first latent and its dimension
  std::map<Block, Chain> chains_;
  std::map<Block, Address> names_;
  Rows vectors_;
};

}  // namespace

Kernel hamiltonian(Selector sites, HamiltonianSettings settings) {
  worldfork::hamiltonian::check(settings);
  return {
      .bind = [sites = std::move(sites), settings](
                  Mover& mover) { return std::make_unique<Hamiltonian>(mover, sites, settings); },
      .needs_warmup = !settings.step_size};
}

Kernel hamiltonian_within_gibbs(HamiltonianSettings settings) {
  return cycle({hamiltonian(Selector::all(), settings),
                markov::automatic_updates(
                    Selector::all(), [](const Latent& latent) { return !has_gradient(latent); }),
                markov::leaps(Selector::all())});
}

}  // namespace worldfork::kernels
