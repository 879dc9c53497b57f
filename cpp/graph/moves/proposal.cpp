// Only the terms that depend on an edited latent differ between the two runs (Pearl 1987). A
// latent that the new run comes to is drawn, and one that it no longer has is dropped, as on the
// worlds engine.
#include "graph/moves/proposal.hpp"

#include <algorithm>
#include <cmath>

#include "dist/atoms.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::moves {

Outcome Proposal::make(std::span<const Change> changes, Stranded stranded, Chance& chance) {
  const bool untouched = last_version_ == run_.version() && last_end_ == run_.end();
  stranded_ = stranded;
  chance_ = &chance;
  outcome_ = {.log_target = -kInfinity};
  edits_.clear();
  ids_.clear();
  others_.clear();
  order_.clear();
  atoms_.clear();
  for (const LatentId id : net_.with_moving_atoms()) {
    const Variable& variable = net_.variable(id);
    if (const std::uint32_t site = net_.index_of(variable.site); site < run_.end())
      atoms_[site] = {id, atoms_at(id, Array(run_.values(variable), variable.site->shape))};
  }
  for (const Change& change : changes) order_.push_back(&change);
  std::ranges::sort(order_, {}, &Change::latent);
  if (!std::ranges::all_of(order_, [this](const Change* change) { return apply(*change); }))
    return outcome_;

  const auto is_possible = [this] {
    after_ = run_.total(ids_);
    return std::isfinite(after_.tempered(run_.temperature));
  };
  const bool unsettled =
      std::ranges::any_of(flips(), [this](LatentId id) { return is_new(id); }) || !is_possible() ||
      std::ranges::any_of(atoms_, [this](const auto& entry) { return shifted(entry.first); });
  if (unsettled && !(settle(run_.end()) && is_possible())) return outcome_;
  std::vector<LatentId> flipped = flips();
  if (!find_dropped(flipped)) return outcome_;

  const bool known = untouched && ids_ == last_ids_;
  bool reversible = true;
  if (!known || !dropped_.empty() || std::ranges::any_of(edits_, &Edit::drawn)) {
    exchange();
    if (!known) before_ = run_.total(ids_);
    reversible = count_reverse();
    exchange();
  }
  last_ids_ = ids_;
  last_end_ = run_.end();
  if (!reversible) return outcome_;
  outcome_.log_target = after_.tempered(run_.temperature) - before_.tempered(run_.temperature);
  flipped_ = std::move(flipped);
  for (const LatentId id : flipped_) present_[id].flip();
  return outcome_;
}

void Proposal::accept() {
  before_ = after_;
  last_version_ = run_.version();
  edits_.clear();
  flipped_.clear();
}

void Proposal::reject() {
  exchange();
  last_version_ = outcome_.possible() ? run_.version() : 0;
  edits_.clear();
  for (const LatentId id : flipped_) present_[id].flip();
  flipped_.clear();
}

bool Proposal::apply(const Change& change) {
  const Site* site = change.latent < net_.latents() ? net_.variable(change.latent).site : nullptr;
  const bool reached = site != nullptr && net_.index_of(site) < run_.end();
  if (change.kind == Change::Kind::Release && (!reached || site->reached)) return true;
  if (change.kind == Change::Kind::Redraw && reached)
    return settle(net_.index_of(site)) &&
           (!run_.reaches(change.latent) || draw(change.latent, false));
  if (change.kind == Change::Kind::Set && reached && change.value.shape() == site->shape) {
    return edit(change.latent, change.value, false, false);
  }
  outcome_.unmet = change.latent;
  return false;
}

bool Proposal::edit(LatentId id, const Array& value, bool drawn, bool stranded) {
  const Variable& variable = net_.variable(id);
  if (!variable.admits(value.elements())) return false;
  edits_.push_back({id, others_.size(), drawn, stranded});
  ids_.push_back(id);
  const std::span<const double> old = run_.values(variable);
  others_.insert(others_.end(), old.begin(), old.end());
  run_.write(id, value.elements());
  return true;
}

bool Proposal::draw(LatentId id, bool stranded) {
  const Law guide = run_.guide(id);
  if (!edits_.empty() && (all(guide.valid()) && all(run_.law(id).valid())).item() == 0) {
    outcome_.invalid = true;
    run_.note_invalid();
    return false;
  }
  const Array value = chance_->draw(guide, net_.latent(id).batch);
  outcome_.log_forward += sum(guide.log_prob(value)).item();
  outcome_.restructured |= stranded;
  if (const auto found = atoms_.find(net_.index_of(net_.variable(id).site)); found != atoms_.end())
    found->second.second = atoms_at(id, value);
  return edit(id, value, true, stranded);
}

bool Proposal::settle(std::size_t end) {
  const auto site_of = [this](std::uint32_t term) { return net_.terms()[term].site; };
  const auto place_of = [&](std::uint32_t term) { return std::pair(site_of(term), term); };
  const auto new_latent = [this](std::uint32_t term) {
    const std::optional<LatentId> id = flipped_at(term);
    return id && is_new(*id) ? id : std::nullopt;
  };
  // Those of the first edit come first, and are the likeliest to be at fault.
  const auto first_fault = [&](std::size_t from) -> std::optional<std::uint32_t> {
    terms_ = run_.blanket(ids_);
    if (!std::ranges::is_sorted(terms_, {}, place_of)) std::ranges::sort(terms_, {}, place_of);
    std::optional<std::uint32_t> fault;
    for (const std::uint32_t term : terms_) {
      if (site_of(term) >= end || (fault && site_of(term) > site_of(*fault))) break;
      if (site_of(term) < from) continue;
      if (new_latent(term)) return term;
      const double x = run_.term(term);
      if (!(x < kInfinity)) return term;
      if (x == -kInfinity && (run_.temperature != 0 || !net_.is_likelihood(term))) fault = term;
      if (!fault && shifted(site_of(term))) fault = term;
    }
    return fault;
  };
  for (std::size_t from = 0; const std::optional<std::uint32_t> fault = first_fault(from);) {
    from = site_of(*fault);
    if (const std::optional<LatentId> id = new_latent(*fault)) {
      outcome_.restructured = true;
      if (!draw(*id, false)) return false;
      continue;
    }
    const Site& site = net_.graph().sites[from];
    outcome_.invalid = !(run_.term(*fault) < kInfinity);
    if (outcome_.invalid) run_.note_invalid();
    if (outcome_.invalid || stranded_ == Stranded::Reject || site.kind != SiteKind::Sample)
      return false;
    const std::optional<LatentId> id = net_.id_of(site.address);
    if (!id || is_edited(*id)) return false;
    if (!(site.proposal || site.law.is_proper()) || !draw(*id, true)) return false;
  }
  return true;
}

Expr Proposal::atoms_at(LatentId id, const Expr& value) { return has_atom_at(run_.law(id), value); }

bool Proposal::shifted(std::uint32_t site) {
  const auto found = atoms_.find(site);
  if (found == atoms_.end()) return false;
  const auto& [id, atoms] = found->second;
  if (is_edited(id)) return false;
  const Variable& variable = net_.variable(id);
  return all(atoms_at(id, Array(run_.values(variable), variable.site->shape)) == atoms).item() == 0;
}

bool Proposal::take_stock() {
  bool changed = false;
  for (const LatentId id : net_.occasional()) {
    if (net_.index_of(net_.variable(id).site) >= run_.end()) break;
    if (present_[id] == run_.reaches(id)) continue;
    present_[id].flip();
    changed = true;
  }
  return changed;
}

std::optional<LatentId> Proposal::flipped_at(std::uint32_t term) {
  const Site& site = net_.graph().sites[net_.terms()[term].site];
  if (!site.reached || site.kind != SiteKind::Sample) return {};
  const std::optional<LatentId> id = net_.id_of(site.address);
  return id && net_.own_term(*id) == term && present_[*id] != run_.reaches(*id) ? id : std::nullopt;
}

std::vector<LatentId> Proposal::flips() {
  std::vector<LatentId> found;
  if (std::ranges::none_of(ids_, [this](LatentId id) { return net_.decides(id); })) return found;
  for (const std::uint32_t term : run_.blanket(ids_)) {
    if (const std::optional<LatentId> id = flipped_at(term)) found.push_back(*id);
  }
  return found;
}

bool Proposal::find_dropped(const std::vector<LatentId>& flipped) {
  dropped_ = flipped;
  std::erase_if(dropped_, [this](LatentId id) { return !present_[id]; });
  for (const Change* change : order_) {
    const LatentId id = change->latent;
    if (change->kind == Change::Kind::Redraw || id >= net_.latents()) continue;
    const bool kept = net_.index_of(net_.variable(id).site) < run_.end() && run_.reaches(id);
    if (kept != (change->kind == Change::Kind::Set)) outcome_.unmet = id;
    std::erase(dropped_, id);
  }
  outcome_.restructured |= !dropped_.empty();
  return !outcome_.unmet;
}

void Proposal::exchange() {
  for (const Edit& edit : edits_) {
    const std::span<const double> current = run_.values(net_.variable(edit.latent));
    spare_.assign(current.begin(), current.end());
    const std::span<double> other = std::span(others_).subspan(edit.other, current.size());
    run_.write(edit.latent, other);
    std::ranges::copy(spare_, other.begin());
  }
}

bool Proposal::count_reverse() {
  const auto count = [this](LatentId id) {
    const Variable& variable = net_.variable(id);
    outcome_.log_reverse +=
        sum(run_.guide(id).log_prob(Array(run_.values(variable), variable.site->shape))).item();
  };
  std::ranges::for_each(dropped_, count);
  return std::ranges::all_of(edits_, [&](const Edit& edit) {
    if (!edit.drawn || !present_[edit.latent]) return true;
    count(edit.latent);
    const Variable& variable = net_.variable(edit.latent);
    const Shape& shape = variable.site->shape;
    if (!edit.stranded) return true;
    const Array replacement({others_.data() + edit.other, variable.size}, shape);
    if (sum(run_.law(edit.latent).log_prob(replacement)).item() == -kInfinity) return true;
    const auto found = atoms_.find(net_.index_of(variable.site));
    return found != atoms_.end() &&
           all(atoms_at(edit.latent, replacement) == found->second.second).item() == 0;
  });
}

}  // namespace worldfork::moves
