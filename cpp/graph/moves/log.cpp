#include "graph/moves/log.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "graph/partial_columns.hpp"

namespace worldfork::moves {
namespace {

/// A page is transposed while it is in the cache.
constexpr std::size_t kPageDoubles = 1 << 15;
constexpr std::size_t kFewestDraws = 8;

}  // namespace

DrawLog::DrawLog(const Run& run, const Selector& watch) {
  const Graph& graph = run.net().graph();
  std::vector<Expr> values;
  auto variable = run.net().variables().begin();
  for (const Site& site : std::span(graph.sites).first(run.end())) {
    const bool sample = site.kind == SiteKind::Sample;
    if ((sample || site.kind == SiteKind::Deterministic) && watch(site.address, site.kind)) {
      sites_.push_back(&site);
      if (sample)
        std::ranges::copy(flat::positions(variable->first, variable->size),
                          std::back_inserter(places_));
      if (!sample) values.push_back(site.value);
    }
    variable += sample ? 1 : 0;
  }
  for (const Site* site : sites_) {
    if (site->reached) values.push_back(*site->reached);
  }
  if (run.end() == graph.sites.size()) returns_ = graph.returns;
  values.insert(values.end(), returns_.begin(), returns_.end());
  width_ = places_.size();
  for (const Expr& value : values) width_ += value.size();
  if (width_ > places_.size()) computed_ = Extract::of(run.net().formula_of(values));
  draws_per_page_ = std::max(kFewestDraws, kPageDoubles / std::max<std::size_t>(width_, 1));
}

std::size_t DrawLog::add(const Run& run) {
  if (draws_++ % draws_per_page_ == 0) pages_.emplace_back().reserve(draws_per_page_ * width_);
  std::vector<double>& page = pages_.back();
  const std::span<const double> state = run.state();
  for (const std::uint32_t place : places_) page.push_back(state[place]);
  if (computed_) {
    computed_->load(state);
    computed_->evaluate();
    page.insert(page.end(), computed_->output(0), computed_->output(0) + (width_ - places_.size()));
  }
  return draws_ * width_ * sizeof(double);
}

Returns DrawLog::write_back(std::span<DrawLog* const> chains, std::size_t draws, Sink& sink) {
  const DrawLog& any = *chains[0];
  const std::size_t lanes = chains.size() * draws;
  // Where each number of a draw goes, and how far apart the lanes are there.
  using Targets = std::vector<std::pair<double*, std::size_t>>;
  Targets targets, computed, masks;
  PartialColumns partial;
  for (const Site* site : any.sites_) {
    double* column = nullptr;
    if (site->reached) {
      auto& [values, reached] = partial.add(*site, lanes);
      column = values.data();
      masks.emplace_back(reached.data(), 1);
    } else {
      column = sink.column(site->address, site->kind, site->shape, site->value.dtype()).data();
    }
    for (std::size_t i = 0; i < site->shape.size(); ++i) {
      (site->kind == SiteKind::Sample ? targets : computed).emplace_back(column + i * lanes, 1);
    }
  }
  targets.insert(targets.end(), computed.begin(), computed.end());
  targets.insert(targets.end(), masks.begin(), masks.end());
  Returns returns;
  returns.leaves.reserve(any.returns_.size());
  for (const Expr& value : any.returns_) {
    Array& leaf = returns.leaves.emplace_back(Array::uninitialised(
        Shape{static_cast<std::int64_t>(lanes)} + value.shape(), value.dtype()));
    for (std::size_t i = 0; i < value.size(); ++i)
      targets.emplace_back(leaf.fill_span().data() + i, value.size());
  }

  for (std::size_t lane = 0; DrawLog* chain : chains) {
    for (std::size_t left = draws; left > 0; chain->pages_.pop_front()) {
      const std::size_t count = std::min(left, any.draws_per_page_);
      for (const double* from = chain->pages_.front().data(); const auto& [to, stride] : targets) {
        for (std::size_t i = 0; i < count; ++i) to[(lane + i) * stride] = from[i * any.width_];
        ++from;
      }
      lane += count;
      left -= count;
    }
  }
  partial.deliver(sink);
  return returns;
}

}  // namespace worldfork::moves
