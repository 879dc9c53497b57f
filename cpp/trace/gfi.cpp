#include "worldfork/trace/gfi.hpp"

#include <unordered_map>
#include <utility>

#include "trace/gaps.hpp"
#include "trace/worlds/retracer.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/trace/mentions.hpp"

namespace worldfork::gfi {
namespace {

enum class Operation : std::uint8_t { Simulate, Generate, Assess, Update, Regenerate };

/// One run. Samples without a given value are left to the retracer, which keeps or draws them.
class Pass final : public worlds::Director {
 public:
  Pass(Operation operation, std::shared_ptr<const Program> program, Values given,
       const Options& options)
      : operation_(operation),
        options_(options),
        given_(std::move(given)),
        monitor_(options.progress),
        engine_(program, Selector::none(), options.limits, &monitor_),
        chance_(Key::from_seed(options.seed)),
        retracer_(policy_),
        trace_{.program = std::move(program)} {}

  /// The run keeps the latents of `old`. It cannot find the `forgotten` ones, which count as
  /// dropped.
  void follow(const Trace& old, const Selector& forgotten) {
    if (old.score == -kInfinity) {
      fail(Cause::State, "the trace is impossible, so a move from it has no weight");
    }
    trace_.constraints = old.constraints;
    auto site = old.latents.begin();
    for (const Entry* entry : old.sites.entries()) {
      if (!entry->latent()) continue;
      const bool lost = forgotten(entry->address, entry->kind);
      old_.push_back({.place = &engine_.place(lost ? Address("", "forgotten") : entry->address),
                      .value = entry->value,
                      .log_prior = entry->log_density,
                      .point = std::make_shared<worlds::World>(worlds::World{.site = *site++})});
    }
    index_.add(old_, 0);
  }

  Trace run() {
    const bool regenerates = operation_ == Operation::Regenerate;
    retracer_.begin({.old = &old_,
                     .index = &index_,
                     .stranded = regenerates ? Stranded::Redraw : Stranded::Reject,
                     .chance = &chance_},
                    {}, 0);
    engine_.configure({.to_end = true, .director = this});
    const std::unique_ptr<worlds::Run> run = engine_.create(chance_.key());
    engine_.proceed(*run, 0);
    const bool possible = run->world.status == worlds::Status::Finished;
    if (const std::string name = given_.untaken();
        possible && !options_.allow_unreached && !name.empty()) {
      fail(Cause::Option, "a value was given for ", name, ", but the run reached no sample that ",
           "takes it; if that is as intended, set allow_unreached");
    }
    if (possible && regenerates) retracer_.conclude(old_);
    if (possible) trace_.value = std::move(run->world.result);
    trace_.score = possible ? trace_.sites.log_density() : -kInfinity;
    return std::move(trace_);
  }

  /// The ratio's terms, for a run whose log γ is greater by `gain`.
  Outcome outcome(double gain) const {
    Outcome outcome = retracer_.outcome;
    outcome.log_target = gain;
    if (operation_ != Operation::Regenerate) outcome.log_reverse = 0;
    return outcome;
  }

  /// Whether the run has lost this sample of the old one. An impossible run has not shown that of
  /// the sites beyond its end.
  bool discards(const Address& address, bool possible) const {
    const auto found = unchanged_.find(address);
    return found == unchanged_.end() ? possible : !found->second;
  }

  std::optional<Decision> choose(const Site& site, worlds::Place& place,
                                 const worlds::World& world) override {
    check_parameters(site);
    Entry entry{
        .address = site.address, .location = site.location, .kind = site.kind, .law = site.law};
    std::optional<Decision> decision =
        site.kind == SiteKind::Sample ? take(site) : apply(site, nullptr, {});
    if (!decision) decision = move(site, place, world, entry.log_proposal);
    entry.value = decision->value.array();
    entry.log_likelihood = decision->log_likelihood.item();
    entry.log_density = decision->log_prior.item() + entry.log_likelihood;
    entry.flags = decision->flags;
    if (entry.latent()) trace_.latents.push_back(std::make_shared<const Site>(site));
    trace_.sites.add(std::move(entry), site.barrier);
    return decision;
  }
  void decided(const Site& /*site*/, const Decision& /*decision*/) override {}
  bool pauses() const override { return false; }
  bool reach_key(std::size_t /*next*/, std::size_t /*keys*/,
                 const worlds::World& /*world*/) override {
    return false;
  }
  std::size_t key() const override { return 0; }

 private:
  Decision apply(const Site& site, const Rule* rule, const Expr& value) {
    return decide(site, rule, value, 1.0, Noise(chance_.rng()), true);
  }

  static std::optional<Expr> value_in(Values& values, const Site& site) {
    const std::optional<Expr> value = values.take(site.address, site.shape, site.location);
    if (!value || (value->size() != 0 && count_missing(*value) == value->size())) return {};
    const Site datum = observe_site(site.address, site.location, site.law,
                                    broadcast_to(*value, site.shape), as_given(*value));
    if (datum.missing != 0) {
      fail(Cause::Data, describe(site.address, site.location), ": ", datum.missing,
           " of the entries given for it are missing; give all, or none, or use condition");
    }
    return datum.value;
  }

  /// A sample's given value, or its constraint.
  std::optional<Decision> take(const Site& site) {
    const std::optional<Expr> given = value_in(given_, site);
    const std::optional<Expr> inherited = value_in(trace_.constraints, site);
    if (!given && !inherited) return {};
    const bool constrained = inherited || operation_ != Operation::Update;
    if (given && inherited) trace_.constraints.set(site.address, *given);
    unchanged_[site.address] = !given;
    const Rule rule{.action = constrained ? Action::Constrain : Action::Initial};
    Decision decision = apply(site, &rule, given ? *given : *inherited);
    decision.log_weight = decision.log_prior;  // a value outside the support ends the run
    return decision;
  }

  Decision move(Site site, worlds::Place& place, const worlds::World& world,
                std::optional<double>& log_proposal) {
    if (operation_ == Operation::Assess) {
      const std::string spare = given_.untaken();
      fail(Cause::Option, describe(site.address, site.location),
           ": assess needs a value for every ", "sample",
           spare.empty() ? "" : "; none has yet taken ", spare);
    }
    if (operation_ == Operation::Simulate && site.law.is_proper()) site.proposal = {};
    Outcome& terms = retracer_.outcome;
    const double drawn_before = std::exchange(terms.log_forward, 0);
    terms.restructured = false;
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): with no rules, it decides every sample
    Decision decision = *retracer_.choose(site, place, world);
    if (terms.restructured) log_proposal = terms.log_forward;
    terms.log_forward += drawn_before;
    decision.flags.kept = unchanged_[site.address] = !terms.restructured;
    decision.flags.redrawn =
        terms.restructured && index_.position(place.number) != worlds::Index::kAbsent;
    return decision;
  }

  Operation operation_;
  const Options& options_;
  Values given_;
  Monitor monitor_;
  worlds::Engine engine_;  // before the worlds, so that it outlives them
  Policy policy_;
  Chance chance_;
  std::vector<worlds::Visit> old_;
  worlds::Index index_;
  worlds::Retracer retracer_;
  std::unordered_map<Address, bool> unchanged_;  // of each sample that the run has reached
  Trace trace_;
};

void check_selection(const Trace& trace, const Selector& selection) {
  Mentions mentions;
  const Selector tracked = mentions.track(selection, "the selection");
  bool any = false;
  const Entry* constrained = nullptr;
  for (const Entry* entry : trace.sites.entries()) {
    if (entry->latent()) any |= tracked(entry->address, entry->kind);
    if (entry->flags.constrained && selection(entry->address, entry->kind)) constrained = entry;
  }
  if (!any && constrained != nullptr) {
    fail(Cause::Option, describe(constrained->address, constrained->location),
         " is constrained, and only latents are drawn again; to start a latent at a value, set it "
         "with update");
  }
  mentions.check();
  if (!any) fail(Cause::Option, "the selection matches no latent of the trace");
}

}  // namespace

Trace simulate(std::shared_ptr<const Program> program, const Options& options) {
  return Pass(Operation::Simulate, std::move(program), {}, options).run();
}

Weighted generate(std::shared_ptr<const Program> program, Values constraints,
                  const Options& options) {
  Pass pass(Operation::Generate, std::move(program), constraints, options);
  Trace trace = pass.run();
  trace.constraints = std::move(constraints);
  const double log_weight = pass.outcome(trace.score).log_ratio();
  return {.trace = std::move(trace), .log_weight = log_weight};
}

double assess(std::shared_ptr<const Program> program, Values values, const Options& options) {
  return Pass(Operation::Assess, std::move(program), std::move(values), options).run().score;
}

Weighted update(const Trace& trace, Values values, std::shared_ptr<const Program> program,
                const Options& options) {
  if (program == nullptr) program = trace.program;
  Pass pass(Operation::Update, std::move(program), std::move(values), options);
  pass.follow(trace, Selector::none());
  Weighted result{.trace = pass.run()};
  result.log_weight = pass.outcome(result.trace.score - trace.score).log_ratio();
  for (const Entry* entry : trace.sites.entries(Selector::kind(SiteKind::Sample))) {
    if (pass.discards(entry->address, result.trace.score > -kInfinity))
      result.discard.push_back(*entry);
  }
  return result;
}

Weighted regenerate(const Trace& trace, const Selector& selection, const Options& options) {
  Pass pass(Operation::Regenerate, trace.program, {}, options);
  pass.follow(trace, selection);
  if (!options.allow_unreached) check_selection(trace, selection);
  Weighted result{.trace = pass.run()};
  result.log_weight = pass.outcome(result.trace.score - trace.score).log_ratio();
  return result;
}

}  // namespace worldfork::gfi
