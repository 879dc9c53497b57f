#include "worldfork/graph/recorder.hpp"

#include <iterator>
#include <ranges>
#include <utility>

#include "core/huge_pages.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/graph/branches.hpp"
#include "worldfork/trace/guard.hpp"
#include "worldfork/trace/naming.hpp"

namespace worldfork {
namespace {

/// A site takes about as much memory as this many operations.
constexpr std::size_t kNodesPerSite = 5;
/// How many operations back `bounds` looks.
constexpr int kBoundsDepth = 5;

Interval range_of(std::span<const double> elements) {
  Interval range{kInfinity, -kInfinity};
  for (const double element : elements) {
    range = {minimum(range.low, element), maximum(range.high, element)};
  }
  return range;
}

Interval hull(const Interval& a, const Interval& b) {
  return {minimum(a.low, b.low), maximum(a.high, b.high)};
}

}  // namespace

std::size_t Recorder::Hash::operator()(const Address& address) const {
  const std::vector<Part> parts = address.parts();
  if (parts.empty() || parts.back().is_word()) return address.hash();
  return fingerprint(0, std::span(parts).first(parts.size() - 1)) + parts.back().number();
}

Recorder::Recorder(const Limits& limits)
    : limits_(limits), graph_{.tape = std::make_shared<Tape>(limits.graph_nodes)} {}

void Recorder::close() {
  graph_.tape->close();
  graph_.sites = std::vector<Site>();
  branches_.clear();
  addresses_ = decltype(addresses_)();
}

void Recorder::check_usable(const Site& site) {
  if (graph_.sites.size() >= limits_.sites) {
    fail(Cause::Limit, describe(site.address, site.location), ": the run has passed ",
         limits_.sites, " sites (the limit `sites`)");
  }
  if (graph_.sites.size() * kNodesPerSite >= limits_.graph_nodes) {
    fail(Cause::Limit, describe(site.address, site.location), ": the graph has passed ",
         graph_.sites.size(), " sites (the limit `graph_nodes`, at ", kNodesPerSite, " a site)");
  }
  if (!is_guard(site) && !addresses_.insert(site.address).second) {
    fail(Cause::Model, describe(site.address, site.location),
         ": this address is used twice in one run");
  }
}

Site& Recorder::keep(const Site& site) {
  check_usable(site);
  Tape& tape = *graph_.tape;
  const auto own = [&](const Expr& value) {
    if (value.is_concrete()) return value.size() > 1 ? Expr(tape.intern(value.array())) : value;
    value.node_on(tape);  // refuses a value of another recording
    return value;
  };
  std::vector<Site>& sites = graph_.sites;
  if (sites.size() == sites.capacity()) {
    sites.reserve(2 * sites.size());
    prefer_huge_pages(sites.data(), sites.capacity());
  }
  return sites.emplace_back(map(site, own));
}

Expr Recorder::visit(Site site) {
  if (site.kind != SiteKind::Sample) return keep(site).value;
  return revisit(site, input_for(site));
}

/// A sample that will merge with one in an earlier arm has that one's input.
Expr Recorder::input_for(const Site& site) {
  for (Branch& branch : std::views::reverse(branches_)) {
    for (auto [entry, end] = branch.samples.equal_range(site.address); entry != end; ++entry) {
      const Site& partner = branch.first_arm[entry->second];
      if (!can_merge(partner, site)) continue;
      branch.samples.erase(entry);
      return partner.value;
    }
  }
  return Expr::input(graph_.tape, site.shape, site.law.dtype());
}

void Recorder::begin_branch(const Expr& condition) {
  branches_.push_back({.condition = condition, .first_site = graph_.sites.size()});
}

void Recorder::begin_else() {
  Branch& branch = branches_.back();
  branch.first_arm = take_sites(branch.first_site);
  for (std::size_t i = 0; i < branch.first_arm.size(); ++i) {
    const Site& site = branch.first_arm[i];
    if (site.kind == SiteKind::Sample) branch.samples.emplace(site.address, i);
  }
}

void Recorder::end_branch() {
  Branch branch = std::move(branches_.back());
  branches_.pop_back();
  auto joined =
      join_arms(branch.condition, std::move(branch.first_arm), take_sites(branch.first_site));
  if (!joined) {
    graph_.tape->refuse(
        "the arms of a branch on a latent draw the same addresses in different "
        "orders; use one order in both");
  }
  for (Site& site : *joined) {
    if (!is_guard(site)) addresses_.insert(site.address);
    graph_.sites.push_back(std::move(site));
  }
}

Expr Recorder::revisit(const Site& site, const Expr& input) {
  Site& kept = keep(site);
  kept.value = input;
  if (kept.law.dtype() != DType::Real) {
    const Support support = kept.law.support();
    if (support.kind == Support::Kind::Integer) {
      const Interval own{bounds(support.low).low, bounds(support.high).high};
      Interval& known = supports_.try_emplace(kept.value.node(), own).first->second;
      known = hull(known, own);
    }
  }
  return kept.value;
}

Expr Recorder::position(const Expr& index, std::int64_t extent, const Location& location) {
  const Interval known = bounds(index);
  const auto size = static_cast<double>(extent);
  if (!(known.low >= -size && known.high < size)) visit(guard_site(index, extent, location));
  return known.low >= 0 ? index : where(index < 0, index + extent, index);
}

Interval Recorder::bounds(const Expr& value) const {
  if (value.is_concrete()) return range_of(value.array().elements());
  if (value.dtype() == DType::Bool) return {0, 1};
  return value.tape() == graph_.tape ? bounds(value.node(), kBoundsDepth) : Interval{};
}

Interval Recorder::bounds(NodeId node, int depth) const {
  const Tape& tape = *graph_.tape;
  if (depth == 0) return {};
  const auto of = [&](int operand) { return bounds(tape.operands(node)[operand], depth - 1); };
  switch (tape[node].op) {
    case Op::Constant:
      return range_of(tape.constant(node));
    case Op::Input: {
      const auto found = supports_.find(node);
      return found == supports_.end() ? Interval{} : found->second;
    }
    case Op::Not:
    case Op::Less:
    case Op::LessEqual:
    case Op::Equal:
    case Op::NotEqual:
    case Op::And:
    case Op::Or:
      return {0, 1};
    case Op::Gather:
      return of(0);
    case Op::Where:
      return hull(of(1), of(2));
    case Op::Add:
      return {of(0).low + of(1).low, of(0).high + of(1).high};
    case Op::Subtract:
      return {of(0).low - of(1).high, of(0).high - of(1).low};
    case Op::Minimum:
      return {minimum(of(0).low, of(1).low), minimum(of(0).high, of(1).high)};
    case Op::Maximum:
      return {maximum(of(0).low, of(1).low), maximum(of(0).high, of(1).high)};
    default:
      return {};
  }
}

std::vector<Site> Recorder::take_sites(std::size_t first) {
  const auto begin = graph_.sites.begin() + static_cast<std::ptrdiff_t>(first);
  std::vector<Site> taken(std::make_move_iterator(begin),
                          std::make_move_iterator(graph_.sites.end()));
  graph_.sites.erase(begin, graph_.sites.end());
  for (const Site& site : taken) addresses_.erase(site.address);
  return taken;
}

Graph Recorder::finish(std::vector<Expr> returns) {
  Tape& tape = *graph_.tape;
  if (!tape.refusal().empty()) throw Error(Cause::Recording, tape.refusal());
  for (const Expr& value : returns) {
    if (!value.is_concrete()) value.node_on(tape);
  }
  if (in_branch()) tape.refuse("the model leaves a branch on a latent by an exception");
  defer_barriers(graph_.sites);
  Graph graph{graph_.tape, std::move(graph_.sites), std::move(returns)};
  close();
  return graph;
}

}  // namespace worldfork
