#include "graph/lanes/lowering.hpp"

#include <algorithm>

#include "dist/alike.hpp"
#include "graph/lanes/squares.hpp"
#include "graph/lanes/tabulate.hpp"

namespace worldfork::lanes {
namespace {

bool same_form(const Law& a, const Law& b) {
  return alike(a, b, [](const Expr& x, const Expr& y) {
    return x.shape() == y.shape() && x.dtype() == y.dtype();
  });
}

class Lowering {
 public:
  Lowering(const Graph& graph, const Stage& stage, const Needs& needs, Substitution& substitution,
           Tables& tables)
      : graph_(graph), stage_(stage), needs_(needs), substitution_(substitution), tables_(tables) {}

  Lowered run(const Situation& situation, bool probe) {
    substitution_.clear();
    for (std::size_t i = 0; const Transfer& read : stage_.reads) {
      substitution_.bind(read.node, input(source(read.node).shape(), situation.reads[i++]));
    }
    if (situation.tempered) temperature_ = input({}, {.shared = true});
    outputs_ = static_cast<std::uint32_t>(stage_.writes.size());
    first_tally_ = outputs_;
    for (std::size_t i = 0; i < stage_.sites.size(); ++i) {
      if (watched(i)) first_tally_ += stage_.sites[i].reached ? 2 : 1;
    }

    auto directive = situation.directives.begin();
    for (std::size_t i = 0; i < stage_.sites.size(); ++i) {
      const bool directed = directive != situation.directives.end() && directive->site == i;
      visit(i, directed ? &*directive++ : nullptr, probe);
    }
    return probe ? finish_probe() : finish();
  }

 private:
  bool watched(std::size_t site) const { return needs_.watched[stage_.first_site + site]; }
  Expr source(NodeId node) const { return {graph_.tape, node, Shape{(*graph_.tape)[node].size}}; }

  Expr input(const Shape& shape, const Known& known, DType dtype = DType::Real) {
    ranges_.push_back(known.range);
    shared_.push_back(known.shared);
    return Expr::input(tape_, shape, dtype);
  }

  void effect(Effect::Kind kind, const Expr& x, std::uint32_t output = 0) {
    roots_.push_back(x.node_on(*tape_));
    effects_.push_back({kind, output});
  }

  void visit(std::size_t index, const Directive* directive, bool probe) {
    const Site& recorded = stage_.sites[index];
    if (recorded.kind == SiteKind::Deterministic && !watched(index)) return;
    Site site = map(recorded, [this](const Expr& x) { return substitution_(x); });
    Rule rule;
    Expr given;
    std::optional<Expr> pinned;
    if (directive != nullptr) {
      rule.action = directive->action;
      rule.decider = directive->decider;
      rule.symmetric = directive->symmetric;
      if (directive->takes_value())
        given = input(directive->shape, {.shared = !directive->per_lane});
      if (directive->proposal) {
        rule.proposal = directive->proposal.map(
            [this](const Expr& x) { return input(x.shape(), {.shared = true}, x.dtype()); });
      }
      site.proposal = directive->pinned && !rule.proposal ? site.proposal : rule.proposal;
      if (directive->pinned) {
        rule.proposal = site.proposal;
        given = input(site.shape, {.shared = true});
        pinned = input({}, {});
      }
    }
    if (rule.draws()) site.present.reset();
    const bool scored = directive == nullptr || rule.action != Action::Intervene;
    if (scored) effect(Effect::Kind::Require, parameters_valid(site));
    const Decision decision =
        decide(site, directive != nullptr ? &rule : nullptr, given, temperature_, Noise(tape_),
               needs_.densities, pinned ? &*pinned : nullptr);
    if (recorded.kind == SiteKind::Sample)
      substitution_.bind(recorded.value.node(), decision.value);
    if (needs_.densities && !probe) tally(decision);
    effect(Effect::Kind::Weigh, decision.log_weight);
    if (probe && scored) {
      result_.sites.push_back(std::move(site));
      result_.log_weights.push_back(decision.log_weight);
    }
    if (probe || !watched(index)) return;
    effect(Effect::Kind::Store, decision.shown(), outputs_++);
    if (recorded.reached) effect(Effect::Kind::Store, substitution_(*recorded.reached), outputs_++);
  }

  void tally(const Decision& decision) {
    effect(Effect::Kind::Tally, decision.log_prior, first_tally_);
    effect(Effect::Kind::Tally, decision.log_likelihood, first_tally_ + 1);
    effect(Effect::Kind::Tally, decision.log_proposal, first_tally_ + 2);
  }

  Lowered finish() {
    if (needs_.densities) {
      tally({});
      outputs_ += 3;
    }
    const std::size_t first_write = roots_.size();
    for (std::uint32_t i = 0; const Transfer& write : stage_.writes) {
      effect(Effect::Kind::Store, substitution_(source(write.node)), i++);
    }
    const Simplified simplified = build();
    const Code& code = result_.assembled.code;
    for (std::size_t i = 0; i < stage_.writes.size(); ++i) {
      result_.writes.push_back(
          {simplified.ranges[first_write + i], code.places[code.outputs[i]].shared()});
    }
    return std::move(result_);
  }

  Lowered finish_probe() {
    outputs_ = 0;
    for_each_probe(result_, [this](const Expr& x) {
      effect(Effect::Kind::Store, x, outputs_++);
      return x;
    });
    build();
    return std::move(result_);
  }

  Simplified build() {
    substitution_.clear();
    Simplified simplified = simplify(*tape_, roots_, ranges_);
    if (auto shorter = shorten_squares(simplified)) simplified = std::move(*shorter);
    if (auto tabled = tabulate(simplified, tables_)) simplified = std::move(*tabled);
    result_.assembled = assemble(simplified, effects_, shared_, outputs_);
    return simplified;
  }

  const Graph& graph_;
  const Stage& stage_;
  const Needs& needs_;
  Substitution& substitution_;
  Tables& tables_;
  std::shared_ptr<Tape> tape_ = std::make_shared<Tape>(std::numeric_limits<NodeId>::max());
  Expr temperature_ = 1.0;
  std::vector<Range> ranges_;  // by input, like `shared_`
  std::vector<bool> shared_;
  std::vector<NodeId> roots_;
  std::vector<Effect> effects_;
  std::uint32_t outputs_ = 0, first_tally_ = 0;
  Lowered result_;
};

}  // namespace

bool Directive::operator==(const Directive& other) const {
  return site == other.site && action == other.action && symmetric == other.symmetric &&
         per_lane == other.per_lane && pinned == other.pinned && shape == other.shape &&
         decider == other.decider && same_form(proposal, other.proposal);
}

Lowered lower(const Graph& graph, const Stage& stage, const Needs& needs,
              const Situation& situation, Substitution& substitution, Tables& tables, bool probe) {
  return Lowering(graph, stage, needs, substitution, tables).run(situation, probe);
}

void for_each_probe(Lowered& lowered, const std::function<Expr(const Expr&)>& change) {
  for (std::size_t i = 0; i < lowered.sites.size(); ++i) {
    lowered.sites[i] = map(lowered.sites[i], change);
    lowered.log_weights[i] = change(lowered.log_weights[i]);
  }
}

}  // namespace worldfork::lanes
