#include "worldfork/infer/filtered.hpp"

#include <algorithm>

#include "infer/sinks.hpp"
#include "trace/journal.hpp"
#include "worldfork/infer/statistics.hpp"

namespace worldfork {
namespace {

bool is_static(const Address& address) { return address.family() == address; }

/// Follows a selection in each of the stretches of `lanes` values.
void follow(std::vector<double>& values, std::size_t lanes, std::span<const Lane> ancestors) {
  std::vector<double> selected(values.size() / lanes * ancestors.size());
  auto out = selected.begin();
  for (std::size_t first = 0; first < values.size(); first += lanes) {
    out =
        std::ranges::transform(ancestors, out, [&](Lane lane) { return values[first + lane]; }).out;
  }
  values = std::move(selected);
}

}  // namespace

FilterLog::FilterLog(std::size_t lanes, Selector filtered, Selector keep, Sink& kept)
    : lanes_(lanes), filtered_(std::move(filtered)), keep_(std::move(keep)), kept_(kept) {}

std::span<double> FilterLog::column(const Address& address, SiteKind kind, const Shape& shape,
                                    DType dtype) {
  if (!filtered_(address, kind)) return kept_.column(address, kind, shape, dtype);
  held_.push_back({address, kind, shape, dtype, std::vector<double>(lanes_ * shape.size()), {}});
  return held_.back().values;
}

void FilterLog::put(Lane lane, const Address& address, SiteKind kind, const Array& value) {
  if (keep_(address, kind)) kept_.put(lane, address, kind, value);
  if (!filtered_(address, kind)) return;
  const auto [first, last] = sparse_.equal_range(address);
  auto found = std::find_if(
      first, last, [&](const auto& known) { return held_[known.second].shape == value.shape(); });
  if (found == last) {
    found = sparse_.emplace(address, held_.size());
    column(address, kind, value.shape(), value.dtype());
    held_.back().present.resize(lanes_);
  }
  Held& held = held_[found->second];
  held.present[lane] = 1;
  for (std::size_t e = 0; e < value.size(); ++e) held.values[e * lanes_ + lane] = value[e];
}

void FilterLog::record(const Held& held, const Address& address, std::span<const double> weights) {
  std::vector<double> masked = held.present;
  if (!masked.empty()) {
    std::ranges::transform(masked, weights, masked.begin(), std::multiplies());
    weights = masked;
  }
  Array mean = Array::uninitialised(held.shape), sd = Array::uninitialised(held.shape);
  for (std::size_t e = 0; e < mean.size(); ++e) {
    const Moments moments = weighted_moments({&held.values[e * lanes_], lanes_}, weights);
    mean.fill_span()[e] = moments.mean;
    sd.fill_span()[e] = moments.sd;
  }
  means_.put(0, address, held.kind, mean);
  sds_.put(0, address, held.kind, sd);
}

void FilterLog::summarise(std::span<const double> weights, bool at_barrier) {
  for (Held& held : held_) {
    if (held.fresh && held.present.empty() && keep_(held.address, held.kind)) {
      std::ranges::copy(held.values,
                        kept_.column(held.address, held.kind, held.shape, held.dtype).begin());
    }
    if (!is_static(held.address)) {
      record(held, held.address, weights);
    } else if (at_barrier || held.fresh) {
      record(held, Address(held.address).append(Part(barriers_)), weights);
    }
    held.fresh = false;
  }
  ++barriers_;
  std::erase_if(held_, [](const Held& held) { return !is_static(held.address); });
  sparse_.clear();
  for (std::size_t i = 0; i < held_.size(); ++i) sparse_.emplace(held_[i].address, i);
}

void FilterLog::select(std::span<const Lane> ancestors) {
  for (Held& held : held_) {
    follow(held.values, lanes_, ancestors);
    follow(held.present, lanes_, ancestors);
  }
  lanes_ = ancestors.size();
}

void FilterLog::refresh(Population& population) {
  if (held_.empty()) return;
  held_.clear();
  sparse_.clear();
  const auto is_held = [this](const Address& address, SiteKind kind) {
    return is_static(address) && filtered_(address, kind);
  };
  Sieve sieve(Selector::where(is_held), lanes_, *this);
  population.paths(sieve);
  for (Held& held : held_) held.fresh = false;
}

std::vector<Generation> FilterLog::save() const {
  std::vector<Generation> state{means_.generations()[0], sds_.generations()[0], {lanes_}, {lanes_}};
  for (const Held& held : held_) {
    Column column{held.address, held.kind, held.shape, held.dtype, held.present.empty(), {}, {}};
    if (column.dense) column.values = held.values;
    for (Lane lane = 0; lane < held.present.size(); ++lane) {
      if (held.present[lane] == 0) continue;
      column.rows.push_back(lane);
      for (std::size_t e = 0; e < held.shape.size(); ++e) {
        column.values.push_back(held.values[e * lanes_ + lane]);
      }
    }
    state[held.fresh ? 3 : 2].columns.push_back(std::move(column));
  }
  return state;
}

void FilterLog::load(std::span<const Generation> state) {
  for (const Column& column : state[0].columns) {
    deliver(column, means_);
    // Only the order of the barriers' numbers counts.
    const Part last = column.address.parts().back();
    if (!last.is_word() && last.number() >= 0) {
      barriers_ = std::max(barriers_, static_cast<std::size_t>(last.number()) + 1);
    }
  }
  for (const Column& column : state[1].columns) deliver(column, sds_);
  for (const Column& column : state[2].columns) deliver(column, *this);
  for (Held& held : held_) held.fresh = false;
  for (const Column& column : state[3].columns) deliver(column, *this);
}

Filtered FilterLog::result() const { return {Draws(means_), Draws(sds_)}; }

}  // namespace worldfork
