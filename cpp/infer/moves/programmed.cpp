// Kernels whose proposals are the user's code: a law for one site, and involutive MCMC (Green 1995;
// Neklyudov et al. 2020), which accepts with γ(x′) q(u′|x′) |J| / (γ(x) q(u|x)).
#include "infer/moves/selection.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::kernels {
namespace {

constexpr double kInvolutionTolerance = 1e-6;
/// Of the largest value that a map makes, whose rounding a small one may inherit.
constexpr double kCancellation = 1e-13;
/// So many of its first possible moves are checked, whatever the option says.
constexpr std::size_t kAlwaysChecked = 20;

class Custom final : public Move {
 public:
  Custom(Mover& mover, const Selector& sites, Proposal proposal, bool symmetric, Scan scan,
         std::string name)
      : mover_(mover),
        walker_(mover.walker()),
        selection_(mover, sites, name),
        proposal_(std::move(proposal)),
        symmetric_(symmetric),
        scan_(scan),
        name_(std::move(name)) {}

  void step(Chance& chance) override {
    if (scan_ == Scan::Sweep) {
      for (std::size_t i = 0; i < selection_.ids().size(); ++i) move(selection_.ids()[i], chance);
    } else if (!selection_.ids().empty()) {
      move(selection_.ids()[chance.index(selection_.ids().size())], chance);
    }
  }

 private:
  void move(LatentId id, Chance& chance) {
    const std::size_t choices = selection_.ids().size();
    const Array old = walker_.value(id);
    const Site forward = ask(id, old);
    const Change change{.latent = id, .value = chance.draw(forward.law, forward.batch_shape())};
    double log_correction = -log_proposal(forward, change.value);
    const Outcome outcome = walker_.propose({&change, 1}, Stranded::Redraw, chance);
    if (outcome.possible()) {
      if (!symmetric_) log_correction += log_proposal(ask(id, walker_.value(id)), old);
      if (scan_ == Scan::Random) log_correction += selection_.log_odds(choices);
    }
    mover_.settle(outcome, log_correction, chance);
  }

  /// The proposal, as a site of the latent's shape.
  Site ask(LatentId id, const Array& value) {
    const Law law = proposal_(value, View(walker_));
    const Latent& latent = walker_.latent(id);
    if (!law)
      fail(Cause::Option, markov::describe(latent), ": the proposal ", name_,
           " gave no distribution");
    const int batch_rank = value.shape().rank() - law.event_shape().rank();
    Site site = sample_site(latent.address, latent.location, law,
                            value.shape().slice(0, std::max(batch_rank, 0)));
    if (site.shape != value.shape() ||
        markov::is_continuous(law.support().kind) != markov::is_continuous(latent.support)) {
      fail(Cause::Option, markov::describe(latent), " has the value ", value, " from ",
           walker_.law(id), ", so the proposal ", name_, " cannot draw it from ", law);
    }
    check_parameters(site);
    return site;
  }

  double log_proposal(const Site& site, const Array& value) const {
    return symmetric_ ? 0 : log_density(site, value).item();
  }

  Mover& mover_;
  Walker& walker_;
  markov::Selection selection_;
  Proposal proposal_;
  bool symmetric_;
  Scan scan_;
  std::string name_;
};

const Array* find(const SiteValues& values, const Address& name) {
  const auto found = std::ranges::find(values, name, &SiteValues::value_type::first);
  return found == values.end() ? nullptr : &found->second;
}

bool close(const Array& a, const Array& b, double slack = 0) {
  return a.shape() == b.shape() &&
         std::ranges::equal(a.elements(), b.elements(), [slack](double x, double y) {
           return x == y || std::abs(x - y) <= kInvolutionTolerance * (1 + std::abs(x)) + slack;
         });
}

double largest(const SiteValues& values) {
  double most = 0;
  for (const auto& [name, value] : values) {
    for (const double x : value.elements()) most = std::max(most, std::abs(x));
  }
  return most;
}

class Involutive final : public Move {
 public:
  Involutive(Mover& mover, Involution involution)
      : mover_(mover), walker_(mover.walker()), involution_(std::move(involution)) {
    if (involution_.backward && !mover.has_weight()) {
      fail(Cause::Option,
           "an smcp3 kernel changes weights, and is no Markov move: give it as smc(smcp3=...), or "
           "to a population's transport");
    }
  }

  void step(Chance& chance) override {
    SiteValues drawn;
    const double log_forward = run_auxiliary(involution_.auxiliary, [&](const Site& site) {
      if (find(drawn, site.address) != nullptr)
        fail(Cause::Model, "the auxiliary program draws ", site.address, " twice");
      return drawn.emplace_back(site.address, chance.draw(site.law, site.batch_shape())).second;
    });
    const Jump jump = apply(drawn);
    const std::vector<Change> changes = changes_of(jump);
    SiteValues before;
    const bool checks = !involution_.backward && (involution_.check || checked_ < kAlwaysChecked);
    if (checks) {
      for (const LatentId id : walker_.latents())
        before.emplace_back(walker_.latent(id).address, walker_.value(id));
    }

    const Outcome outcome = walker_.propose(changes, Stranded::Redraw, chance);
    refuse_unmet(jump, changes, outcome);
    double log_correction = *jump.log_jacobian - log_forward;
    if (outcome.possible()) {
      log_correction += log_reverse(jump.auxiliary);
      if (checks && log_correction > -kInfinity) check(before, drawn, jump);
    }
    if (involution_.backward) return mover_.weigh(outcome, log_correction);
    mover_.settle(outcome, log_correction, chance);
  }

 private:
  /// The log density of the auxiliary variables, whose values `value_of` gives.
  template <class ValueOf>
  double run_auxiliary(const decltype(Involution::auxiliary)& program, const ValueOf& value_of) {
    double total = 0;
    if (!program) return total;
    program(View(walker_), [&](const Address& name, const Law& law, const Shape& batch) {
      const Site site =
          sample_site(name, {}, law, batch.rank() > 0 ? std::optional(batch) : std::nullopt);
      check_parameters(site);
      Array value = value_of(site).as(law.dtype());
      total += log_density(site, value).item();
      return value;
    });
    return total;
  }

  double log_reverse(const SiteValues& auxiliary) {
    std::vector<Address> read;
    const double total = run_auxiliary(
        involution_.backward ? involution_.backward : involution_.auxiliary, [&](const Site& site) {
          const Array* value = find(auxiliary, site.address);
          if (value == nullptr || value->shape() != site.shape) {
            fail(Cause::Model, "on the way back the auxiliary program draws ", site.address,
                 " of shape ", site.shape, ", which the involution did not return");
          }
          read.push_back(site.address);
          return *value;
        });
    for (const auto& [name, value] : auxiliary) {
      if (total == -kInfinity || std::ranges::find(read, name) != read.end()) continue;
      fail(Cause::Model, "the involution returns ", name,
           ", which the auxiliary program does not draw on the way back");
    }
    return total;
  }

  Jump apply(const SiteValues& auxiliary) {
    Jump jump = involution_.map(View(walker_), auxiliary);
    if (!jump.log_jacobian)
      fail(Cause::Option,
           "the involution gave no log Jacobian: give 0 if it only rearranges values");
    if (!(*jump.log_jacobian < kInfinity))
      fail(Cause::Numerical, "the log Jacobian of the involution is ", *jump.log_jacobian);
    return jump;
  }

  /// Without the values of latents that no possible run has, as one past the most that a prior
  /// allows: the jump should then prove impossible.
  std::vector<Change> changes_of(const Jump& jump) {
    std::vector<Change> changes;
    const auto add = [&](LatentId id, Change::Kind kind, const Array& value) {
      mover_.cover(id);
      changes.push_back({id, kind, value});
    };
    for (const auto& [name, value] : jump.values) {
      if (const std::optional<LatentId> id = walker_.id_of(name))
        add(*id, Change::Kind::Set, value);
    }
    for (const Address& name : jump.removed) {
      const std::optional<LatentId> id = walker_.id_of(name);
      if (!id || !walker_.has(*id))
        fail(Cause::Model, "the involution changes ", name, ", which is not a latent of the run");
      add(*id, Change::Kind::Release, {});
    }
    return changes;
  }

  void refuse_unmet(const Jump& jump, const std::vector<Change>& changes, const Outcome& outcome) {
    const bool all_known = changes.size() == jump.values.size() + jump.removed.size();
    if (!outcome.unmet && (all_known || !outcome.possible())) return;
    for (const auto& [name, value] : jump.values) {
      if (walker_.id_of(name) != outcome.unmet) continue;
      fail(Cause::Model, "the involution sets ", name, " to ", value,
           ", but the new run has no latent of that name and shape");
    }
    for (const Address& name : jump.removed) {
      if (walker_.id_of(name) == outcome.unmet)
        fail(Cause::Model, "the involution removes ", name, ", but the new run still has it");
    }
  }

  /// The walker stands at the end of `jump`, which began at `before` and `drawn`.
  void check(const SiteValues& before, const SiteValues& drawn, const Jump& jump) {
    ++checked_;
    const Jump back = apply(jump.auxiliary);
    const double slack = kCancellation * largest(jump.values);
    const auto expect = [slack](const Address& name, const Array* was, const Array* is) {
      if (was == nullptr ? is == nullptr : is != nullptr && close(*was, *is, slack)) return;
      fail(Cause::Model, "the map is no involution: applied twice, it takes ", name, " from ",
           was != nullptr ? text(*was) : "absent", " to ", is != nullptr ? text(*is) : "absent");
    };
    for (const SiteValues* values : {&drawn, &back.auxiliary}) {
      for (const auto& [name, value] : *values)
        expect(name, find(drawn, name), find(back.auxiliary, name));
    }
    for (const auto& [name, value] : back.values) expect(name, find(before, name), &value);
    for (const Address& name : back.removed) expect(name, find(before, name), nullptr);
    for (const Address& name : jump.removed)
      expect(name, find(before, name), find(back.values, name));
    for (const auto& [name, value] : jump.values) {
      const bool undone = find(back.values, name) != nullptr ||
                          std::ranges::find(back.removed, name) != back.removed.end();
      if (!undone) expect(name, find(before, name), &value);
    }
    if (!close(*jump.log_jacobian, -*back.log_jacobian)) {
      fail(Cause::Model, "the log Jacobians of the involution must cancel, but they are ",
           *jump.log_jacobian, " on the way out and ", *back.log_jacobian, " on the way back");
    }
  }

  Mover& mover_;
  Walker& walker_;
  Involution involution_;
  std::size_t checked_ = 0;
};

}  // namespace

bool View::contains(const Address& address) const {
  const std::optional<LatentId> id = walker_->id_of(address);
  return id && walker_->has(*id);
}

Array View::operator[](const Address& address) const {
  const std::optional<LatentId> id = walker_->id_of(address);
  if (!id || !walker_->has(*id))
    fail(Cause::Option, "a proposal reads ", address, ", which is not a latent of the run");
  return walker_->value(*id);
}

std::vector<Address> View::addresses() const {
  std::vector<Address> all;
  for (const LatentId id : walker_->latents()) all.push_back(walker_->latent(id).address);
  return all;
}

Kernel custom(Selector sites, Proposal proposal, bool symmetric, Scan scan, std::string name) {
  if (!proposal) fail(Cause::Option, "custom needs a proposal");
  return {.bind =
              [=, sites = std::move(sites), proposal = std::move(proposal),
               name = std::move(name)](Mover& mover) {
                return std::make_unique<Custom>(mover, sites, proposal, symmetric, scan, name);
              },
          .reversible = scan == Scan::Random};
}

Kernel involutive(Involution involution) {
  if (!involution.map) fail(Cause::Option, "involutive needs a map");
  const bool reversible = !involution.backward;
  return {.bind = [involution = std::move(involution)](
                      Mover& mover) { return std::make_unique<Involutive>(mover, involution); },
          .reversible = reversible};
}

}  // namespace worldfork::kernels
