#include "infer/history.hpp"

#include <algorithm>

#include "worldfork/core/error.hpp"

namespace worldfork {
namespace {

template <class Target, class Wanted>
void pass_on(const Generation& generation, Target& target, const Wanted& wanted) {
  if (!generation.parents.empty()) target.select(generation.parents);
  for (const Column& column : generation.columns) {
    if (wanted(column.address, column.kind)) deliver(column, target);
  }
}

template <class Visit>
void for_each_column(const History::Generations& generations, const Visit& visit) {
  for (const Generation& generation : generations) std::ranges::for_each(generation.columns, visit);
}

}  // namespace

History::History(std::size_t lanes, Selector keep, Selector filtered, std::size_t lag,
                 std::size_t memory)
    : keep_(std::move(keep)), filtered_(std::move(filtered)), lag_(lag), settled_(lanes, memory) {
  if (!filtered_.is_none()) filter_log_.emplace(lanes, filtered_, Selector(), settled_);
}

void History::check_addresses(const Journal& push) const {
  for_each_column(push.generations, [&](const Column& column) {
    if (!plain_names_.contains(column.address) && !last_addresses_.contains(column.address)) return;
    fail(Cause::Model, "site ", column.address,
         ": the run has already used this address; in a loop, add the index to the name");
  });
}

void History::add(std::size_t number, Journal& push, std::span<const std::vector<double>> weights) {
  last_addresses_.clear();
  for_each_column(push.generations, [&](const Column& column) {
    if (!column.dense) return;
    (column.address.family() == column.address ? plain_names_ : last_addresses_)
        .insert(column.address);
  });
  for (std::size_t k = 0; k < push.generations.size(); ++k) {
    if (lag_ == 0) pass_on(push.generations[k], settled_, keep_);
    if (!filter_log_) continue;
    pass_on(push.generations[k], *filter_log_, filtered_);
    if (k < weights.size()) filter_log_->summarise(weights[k], true);
  }
  if (lag_ == 0) return;
  recent_.push_back(std::move(push.generations));
  push.generations.clear();
  if (recent_.size() <= lag_) return;
  push.generations = std::move(recent_.front());
  recent_.pop_front();
  expire(push.generations, number == lag_);
}

/// A plain name stays. So does a family that was drawn before the first push and not since.
void History::expire(const Generations& oldest, bool first) {
  const auto recurs = [&](const Address& family) {
    bool found = false;
    for (const Generations& push : recent_) {
      for_each_column(push,
                      [&](const Column& c) { found = found || c.address.family() == family; });
    }
    return found;
  };
  for (const Generation& generation : oldest) {
    pass_on(generation, settled_, [&](const Address& address, SiteKind kind) {
      const Address family = address.family();
      return keep_(address, kind) && (family == address || (first && !recurs(family)));
    });
  }
}

Ancestry History::paths() const {
  Ancestry paths = settled_;
  for (const Generations& push : recent_) {
    for (const Generation& generation : push) pass_on(generation, paths, keep_);
  }
  return paths;
}

std::optional<Filtered> History::filtered(std::span<const double> final_weights) const {
  if (!filter_log_) return {};
  if (final_weights.empty()) return filter_log_->result();
  FilterLog ended = *filter_log_;
  ended.summarise(final_weights, false);
  return ended.result();
}

History::Saved History::save() const {
  Ancestry pruned = settled_;
  pruned.finish();
  return {{pruned.generations().begin(), pruned.generations().end()},
          {recent_.begin(), recent_.end()},
          filter_log_ ? filter_log_->save() : Generations()};
}

void History::load(Saved saved) {
  // The first generation may have lost rows.
  settled_.select(std::vector<Lane>(saved.paths.at(0).rows));
  for (const Generation& generation : saved.paths) pass_on(generation, settled_, keep_);
  recent_.assign(saved.recent.begin(), saved.recent.end());
  if (filter_log_) filter_log_->load(saved.filter);
}

}  // namespace worldfork
