#include "graph/lanes/schedule.hpp"

#include <algorithm>

#include "graph/simplify.hpp"

namespace worldfork::lanes {
namespace {

constexpr std::size_t kMostSites = 256;  // in a stage, which bounds the memory of compiling it
constexpr std::uint32_t kForever = ~std::uint32_t{0};

template <class Visit>
void for_each_value(const Law& law, Visit& visit) {
  for (const Expr& parameter : law.parameters()) visit(parameter);
  for (const Law& part : law.parts()) for_each_value(part, visit);
}

/// Stage `stage` needs `node`, from the value of `source`.
struct Use {
  std::uint32_t stage;
  NodeId node, source;
  auto operator<=>(const Use&) const = default;
};

bool takes_few(const Tape& tape, NodeId id) {
  if (tape[id].op != Op::Gather) return false;
  const NodeId x = tape.operands(id)[0], index = tape.operands(id)[1];
  if (tape[index].op != Op::Constant || tape[x].size < 32 || tape[x].size < 4 * tape[id].size) {
    return false;
  }
  const Range range = Range::of(tape.constant(index));
  return !range.nan && range.whole && range.low >= 0 && range.high < tape[x].size;
}

/// Gives each needed node its stage, and lists the uses of a node by a later stage.
std::vector<Use> crossings(const Graph& graph, std::span<const Expr> returned,
                           const std::vector<Use>& direct, std::vector<std::uint32_t>& stage_of,
                           std::uint32_t last) {
  const Tape& tape = *graph.tape;
  std::vector<NodeId> roots;
  for (const Expr& x : returned) {
    if (!x.is_concrete()) roots.push_back(x.node());
  }
  for (const Use& use : direct) {
    roots.push_back(use.node);
    stage_of[use.node] = std::min(stage_of[use.node], use.stage);
  }
  const std::vector<bool> needed = needed_nodes(tape, roots);
  // A node ran no later than any site that uses a later node, and no sooner than its operands.
  for (auto id = static_cast<NodeId>(tape.size()); id-- > 0;) {
    last = std::min(last, stage_of[id]);
    if (tape[id].op != Op::Input) stage_of[id] = tape[id].op == Op::Constant ? 0 : last;
  }
  std::vector<Use> uses;
  for (NodeId id = 0; id < tape.size(); ++id) {
    if (!needed[id]) continue;
    std::uint32_t& stage = stage_of[id];
    for (const NodeId operand : tape.operands(id)) stage = std::max(stage, stage_of[operand]);
    for (const NodeId operand : tape.operands(id)) {
      if (tape[operand].op == Op::Constant || stage_of[operand] == stage) continue;
      uses.push_back({stage, takes_few(tape, id) ? id : operand, operand});
    }
  }
  for (const Use& use : direct) {
    if (tape[use.node].op != Op::Constant && stage_of[use.node] < use.stage) uses.push_back(use);
  }
  std::ranges::sort(uses);
  uses.erase(std::unique(uses.begin(), uses.end()), uses.end());
  return uses;
}

}  // namespace

void Schedule::cut(bool barriers) {
  starts_.emplace_back();
  for (std::size_t end = 1; end <= sites_.size(); ++end) {
    const bool barrier = barriers && sites_[end - 1].barrier;
    if (barrier || end - starts_.back().site == kMostSites) {
      starts_.push_back({.site = end, .after_barrier = barrier});
    }
  }
  starts_.push_back({.site = sites_.size()});
}

Schedule::Schedule(const Graph& graph, const std::vector<bool>& watched, bool barriers, bool paths,
                   bool returns)
    : sites_(graph.sites) {
  cut(barriers);
  const auto returned = std::span(graph.returns).first(returns ? graph.returns.size() : 0);
  const auto last = static_cast<std::uint32_t>(stages() - 1);
  std::vector<Use> direct;
  for (std::uint32_t stage = 0; stage <= last; ++stage) {
    auto use = [&](const Expr& x) {
      if (!x.is_concrete()) direct.push_back({stage, x.node(), x.node()});
    };
    for (std::size_t i = starts_[stage].site; i < starts_[stage + 1].site; ++i) {
      const Site& site = sites_[i];
      if (site.kind == SiteKind::Deterministic && !watched[i]) continue;
      for_each_value(site.law, use);
      for_each_value(site.proposal, use);
      use(site.value);
      if (site.present) use(*site.present);
      if (site.reached) use(*site.reached);
    }
  }
  std::vector<std::uint32_t> stage_of(graph.tape->size(), last);
  const std::vector<Use> uses = crossings(graph, returned, direct, stage_of, last);

  // By node: the last stage that reads it, or zero.
  std::vector<std::uint32_t> until(graph.tape->size());
  for (const Use& use : uses) until[use.source] = use.stage;
  for (const Expr& x : returned) {
    if (!x.is_concrete()) until[x.node()] = kForever;
  }
  for (const Site& site : sites_) {
    if (paths && site.kind == SiteKind::Sample) until[site.value.node()] = kForever;
  }
  std::vector<NodeId> carried;
  for (NodeId id = 0; id < until.size(); ++id) {
    if (until[id] > 0) carried.push_back(id);
  }
  std::ranges::stable_sort(carried, {}, [&](NodeId id) { return stage_of[id]; });

  std::vector<Slot> slot_of(graph.tape->size()), spare;
  auto use = uses.begin();
  auto write = carried.begin();
  for (std::uint32_t stage = 0; stage <= last; ++stage) {
    for (; write != carried.end() && stage_of[*write] == stage; ++write) {
      if (spare.empty()) spare.push_back(static_cast<Slot>(slots_++));
      writes_.push_back({*write, slot_of[*write] = spare.back()});
      spare.pop_back();
    }
    for (; use != uses.end() && use->stage == stage; ++use) {
      const Slot slot = slot_of[use->source];
      reads_.push_back({use->node, slot, use->node != use->source, until[use->source] == stage});
      if (until[use->source] != stage) continue;
      until[use->source] = 0;
      releases_.push_back(slot);
      spare.push_back(slot);
    }
    Start& next = starts_[stage + 1];
    next = {next.site, reads_.size(), writes_.size(), releases_.size(), next.after_barrier};
  }
  for (const Expr& x : returned) {
    returns_.push_back(x.is_concrete() ? std::nullopt : std::optional(slot_of[x.node()]));
  }
}

Stage Schedule::stage(std::size_t index) const {
  const Start &start = starts_[index], &end = starts_[index + 1];
  return {start.site,
          sites_.subspan(start.site, end.site - start.site),
          end.after_barrier,
          std::span(reads_).subspan(start.read, end.read - start.read),
          std::span(writes_).subspan(start.write, end.write - start.write),
          std::span(releases_).subspan(start.release, end.release - start.release)};
}

}  // namespace worldfork::lanes
