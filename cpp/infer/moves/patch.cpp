// A sweep updates the first selected latent, then the second, and so on while there is one. Update
// number i changes nothing before the i-th latent, so the way back picks the same one, and each is
// invariant by itself with no selection term, however the rest of the run changes.
#include "infer/moves/patch.hpp"

#include <unordered_map>
#include <utility>

#include "worldfork/expr/arrays.hpp"

namespace worldfork::markov {

void LoneEvent::open(Unit unit, Selection* choice) {
  unit_ = unit;
  choice_ = choice;
  choices_ = choice != nullptr ? choice->ids().size() : 0;
  latent_ = walker_.latent(unit.latent);
  width_ = latent_.event.size();
  law_ = walker_.law(unit.latent);
  whole_ = walker_.value(unit.latent);
}

void LoneEvent::close() {
  if (std::exchange(on_trial_, std::nullopt)) walker_.reject();
}

double LoneEvent::best_acceptance(Chance& chance) {
  close();
  return std::exchange(restructured_, false) ? acceptance_at_rest(walker_, unit_.latent, chance)
                                             : 1;
}

Array LoneEvent::with(std::span<const double> values) const {
  Array changed(whole_.elements(), whole_.shape(), whole_.dtype());
  std::ranges::copy(values, changed.fill_span().subspan(unit_.event * width_).begin());
  return changed;
}

void LoneEvent::get(std::span<double> values) { std::ranges::copy(share(whole_), values.begin()); }

void LoneEvent::bounds(std::span<double> low, std::span<double> high) {
  const Support support = law_.support();
  const auto fill = [&](const Expr& bound, std::span<double> out) {
    if (bound.size() == 1) {
      std::ranges::fill(out, bound.item());
    } else {
      const Expr spread = latent_.support == Support::Kind::Counts ? unsqueeze(bound) : bound;
      std::ranges::copy(share(broadcast_to(spread, whole_.shape()).array()), out.begin());
    }
  };
  fill(support.low, low);
  fill(support.high, high);
}

void LoneEvent::score(std::span<const double> values, Chance& chance, std::span<double> scores) {
  scores[0] = 0;
  if (std::ranges::equal(values, share(whole_))) return;
  close();
  next_key_ = chance.key();
  const Change change{.latent = unit_.latent, .value = with(values)};
  const Outcome outcome = walker_.propose({&change, 1}, stranded_, chance);
  on_trial_ = change.value;
  restructured_ = outcome.restructured || !outcome.possible();
  if (exact_ != nullptr && outcome.restructured) {
    fail(Cause::Unsupported, describe(latent_), ": ", exact_,
         " cannot move it, since its value decides ",
         "which other latents exist or are possible, or comes before randomness without a site; ",
         "use prior, random_walk or automatic");
  }
  scores[0] = outcome.invalid ? kNaN : outcome.log_ratio();
  if (choice_ != nullptr && outcome.possible()) scores[0] += choice_->log_odds(choices_);
}

void LoneEvent::set(std::span<const double> values) {
  if (std::ranges::equal(values, share(whole_))) return close();
  if (!on_trial_ || !std::ranges::equal(values, share(*on_trial_))) {
    // Only an exact update goes back to an earlier value. It draws nothing, but a particle's later
    // sites come from the key of its last move.
    Chance chance(next_key_);
    double ignored = 0;
    score(values, chance, {&ignored, 1});
  }
  walker_.accept();
  whole_ = *std::exchange(on_trial_, std::nullopt);
}

void LoneEvent::log_prior(std::span<const double> values, std::span<double> log_densities) {
  log_densities[0] = law_.log_prob(with(values)).array()[unit_.event];
}

void LoneEvent::draw_prior(Key key, std::span<double> values) {
  std::ranges::copy(share(Chance(key).draw(law_, latent_.batch)), values.begin());
}

void Patch::open(Group& units, const Walker& walker) {
  const Latent& first = walker.latent(units.units()[0].latent);
  group = &units;
  size = units.units().size();
  event = first.event;
  width = event.size();
  kind = first.support;
  proper = std::ranges::all_of(units.units(),
                               [&](Group::Unit unit) { return walker.latent(unit.latent).proper; });
  for (auto* values : {&current, &proposed, &low, &high}) values->resize(size * width);
  for (auto* values : {&current_scores, &scores}) values->resize(size);
  steps.clear();
}

namespace {

/// An update of one unit may score all the data, so the monitor looks at its clock after few.
constexpr std::size_t kUpdateWork = 50'000;
constexpr std::size_t kUnitWork = 50;

class Scanner final : public Move {
 public:
  Scanner(Mover& mover, const ScanOptions& options, std::unique_ptr<Update> update)
      : mover_(mover),
        walker_(mover.walker()),
        scan_(options.scan),
        selection_(mover, options.sites, options.name, options.filter),
        update_(std::move(update)),
        lone_(walker_, options.stranded, options.exact ? options.name : nullptr) {
    lone_patch_.lone = &lone_;
  }

  void step(Chance& chance) override {
    scan_ == kernels::Scan::Sweep ? sweep(chance) : one(chance);
  }

 private:
  /// Some latents, as the engine's groups and the rest.
  struct Split {
    std::optional<std::uint64_t> structure;
    std::vector<LatentId> ids;
    std::vector<std::unique_ptr<Group>> groups;
    std::vector<Patch> patches;
    std::vector<LatentId> rest;
  };

  Split& refresh(Split& split, std::span<const LatentId> ids) {
    if (split.structure == walker_.structure()) return split;
    split.structure = walker_.structure();
    if (std::ranges::equal(split.ids, ids)) return split;
    split.ids.assign(ids.begin(), ids.end());
    split.rest = split.ids;
    split.groups = walker_.groups(ids);
    split.patches.resize(split.groups.size());
    std::vector<LatentId> grouped;
    for (std::size_t i = 0; i < split.groups.size(); ++i) {
      split.patches[i].open(*split.groups[i], walker_);
      for (const Group::Unit unit : split.groups[i]->units()) {
        if (unit.event == 0) grouped.push_back(unit.latent);
      }
    }
    std::ranges::sort(grouped);
    std::erase_if(split.rest, [&](LatentId id) { return std::ranges::binary_search(grouped, id); });
    return split;
  }

  void sweep(Chance& chance) {
    for (Patch& patch : refresh(all_, selection_.ids()).patches) update(patch, chance);
    for (std::size_t i = 0; i < refresh(all_, selection_.ids()).rest.size(); ++i) {
      const LatentId id = all_.rest[i];
      const std::size_t events = walker_.latent(id).batch.size();
      for (std::uint32_t event = 0; event < events; ++event)
        update_lone({id, event}, nullptr, chance);
    }
  }

  void one(Chance& chance) {
    if (selection_.ids().empty()) return;
    const LatentId id = selection_.ids()[chance.index(selection_.ids().size())];
    Split& split = refresh(each_[id], {&id, 1});
    // Either order, so that the step is reversible.
    const std::size_t patches = split.patches.size();
    const bool backwards = patches > 1 && chance.index(2) == 1;
    for (std::size_t i = 0; i < patches; ++i)
      update(split.patches[backwards ? patches - 1 - i : i], chance);
    const std::size_t events = walker_.latent(id).batch.size();
    if (split.rest.empty() || events == 0) return;
    update_lone({id, static_cast<std::uint32_t>(chance.index(events))}, &selection_, chance);
  }

  void update_lone(Group::Unit unit, Selection* choice, Chance& chance) {
    lone_.open(unit, choice);
    lone_patch_.open(lone_, walker_);
    update(lone_patch_, chance);
    lone_.close();
  }

  void update(Patch& patch, Chance& chance) {
    if (patch.kind == Support::Kind::Point) return;  // it follows its parents
    patch.group->get(patch.current);
    update_->apply(patch, chance);
    mover_.poll(kUpdateWork + kUnitWork * patch.size);
  }

  Mover& mover_;
  Walker& walker_;
  kernels::Scan scan_;
  Selection selection_;
  std::unique_ptr<Update> update_;
  LoneEvent lone_;
  Patch lone_patch_;
  Split all_;
  std::unordered_map<LatentId, Split> each_;
};

}  // namespace

std::unique_ptr<Move> scan(Mover& mover, const ScanOptions& options,
                           std::unique_ptr<Update> update) {
  return std::make_unique<Scanner>(mover, options, std::move(update));
}

}  // namespace worldfork::markov
