// Every site's log density is recorded event by event over one input, the state, and loops are
// re-rolled. Sites of a loop and elements of an array then look alike.
#include "graph/moves/net.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <unordered_set>
#include <utility>

#include "dist/atoms.hpp"
#include "graph/density/joint.hpp"
#include "graph/moves/terms.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/dist/formula.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/graph/branches.hpp"

namespace worldfork::moves {

using namespace flat;

std::vector<Role> roles_under(const Graph& graph, const Policy* policy) {
  std::vector<Role> roles(graph.sites.size());
  for (std::size_t i = 0; policy != nullptr && i < roles.size(); ++i) {
    const Rule* rule = policy->rule_for(graph.sites[i].address, graph.sites[i].kind);
    if (rule == nullptr || rule->action > Action::Constrain) continue;
    roles[i] = rule->action == Action::Constrain ? Role::Constrained : Role::Unscored;
  }
  return roles;
}

const Site* find_unmovable(const Graph& graph) {
  if (find_occasional(graph.sites) == nullptr) return nullptr;
  Copier copy(graph.tape);
  std::unordered_set<Address> addresses;
  for (const Site& site : graph.sites) {
    if (site.kind != SiteKind::Sample) continue;
    if (site.reached && (!addresses.insert(site.address).second ||
                         !(site.proposal ? site.proposal : site.law).is_proper() ||
                         site.law.map(std::ref(copy)).support().kind == Support::Kind::Mixed)) {
      return &site;
    }
    copy.input(site.value);
  }
  return nullptr;
}

bool Variable::admits(std::span<const double> elements) const {
  return std::ranges::all_of(elements, [this](double x) {
    return std::abs(x) < kInfinity &&
           (!is_whole() || (x >= low && x <= high && x == std::floor(x)));
  });
}

Expr Variable::seen(const Expr& elements) const {
  // Rounding and clipping also tell `simplify` not to reorder arithmetic on the value, which may
  // sit exactly on a threshold.
  if (role == Role::Plain && is_whole()) {
    const Expr whole = floor(elements);
    const Expr above = low > -kInfinity ? maximum(whole, low) : whole;
    return high < kInfinity ? minimum(above, high) : above;
  }
  const bool has_atoms = kind == Support::Kind::Mixed || kind == Support::Kind::Point;
  return role != Role::Plain || has_atoms ? minimum(elements, formula::kLargest / 2) : elements;
}

Lists::Lists(std::size_t keys, const std::vector<std::pair<std::uint32_t, std::uint32_t>>& entries)
    : starts_(keys + 2), items_(entries.size()) {
  for (const auto& [key, item] : entries) ++starts_[key + 2];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  for (const auto& [key, item] : entries) items_[starts_[key + 1]++] = item;
}

struct Net::Builder {
  explicit Builder(Net& built)
      : net(built),
        copy(net.graph().tape),
        state(Expr::input(copy.tape(), shape_of(net.state_size_), DType::Real)),
        variable_of_site(net.graph().sites.size()) {}

  std::uint32_t add_operand(const Expr& x) {
    operands.push_back(x);
    return std::exchange(operand_count, operand_count + x.size());
  }

  void add_variable(const Site& site, std::uint32_t first) {
    const Role role = net.roles_[net.index_of(&site)];
    const Support support = site.law.map(std::ref(copy)).support();
    Variable variable{&site, first, static_cast<std::uint32_t>(site.shape.size()), role,
                      support.kind};
    if (support.kind == Support::Kind::Integer) {
      const auto least = [](const Expr& x) {
        return x.size() == 0 ? 0 : std::ranges::min(x.array().elements());
      };
      if (support.low.is_concrete()) variable.low = least(support.low);
      if (support.high.is_concrete()) variable.high = -least(-support.high);
    }
    variable.fixed_bounds = support.low.is_concrete() && support.high.is_concrete();
    std::vector<Expr> limits;
    if (support.kind == Support::Kind::Mixed && role == Role::Plain) {
      limits = atom_parameters(site.law.map(std::ref(copy)));
      if (!std::ranges::all_of(limits, &Expr::is_concrete))
        net.with_moving_atoms_.push_back(net.latents_.size());
    }
    limits.insert(limits.end(), {support.low, support.high});
    for (const Expr& bound : limits) {
      if (bound.is_concrete() || role != Role::Plain) continue;
      std::ranges::copy(positions(add_operand(bound), bound.size()), std::back_inserter(bounds));
    }
    if (site.reached) variable.reached = masks.emplace_back(add_operand(copy(*site.reached)));
    variable.guide = operand_count;
    if (site.proposal) site.proposal.map([&](const Expr& x) { return add_operand(copy(x)); });
    copy.bind(site.value.node(), variable.seen(take(state, positions(first, variable.size))));

    variable_of_site[net.index_of(&site)] = net.variables_.size();
    if (role == Role::Plain) {
      if (site.reached) net.occasional_.push_back(net.latents_.size());
      net.ids_.emplace(site.address, net.latents_.size());
      net.variable_of_.push_back(net.variables_.size());
      net.latents_.push_back({site.address, site.location, site.batch_shape(),
                              site.law.event_shape(), site.law.dtype(), support.kind,
                              site.law.is_proper()});
    }
    net.variables_.push_back(variable);
  }

  void add_block(std::vector<const Site*> sites) {
    std::erase_if(
        sites, [&](const Site* site) { return net.roles_[net.index_of(site)] == Role::Unscored; });
    if (sites.empty()) return;
    const auto number = static_cast<std::uint32_t>(net.blocks_.size());
    Block block{.first_term = static_cast<std::uint32_t>(net.terms_.size())};
    Site site = joint::merged(sites, copy);
    if (site.kind == SiteKind::Sample) site.present = site.reached;
    terms.push_back(terms_of_site(site));
    if (site.law) {
      block.law = site.law;
      block.batch = site.batch_shape();
      site.law.map([&](const Expr& x) { return block.parameters.emplace_back(add_operand(x)); });
      block.value = add_operand(site.value);
      if (site.present) block.present = add_operand(broadcast_to(*site.present, block.batch));
    }
    for (std::size_t i = 0; i < terms.back().size(); ++i) {
      net.terms_.push_back({{}, number, net.index_of(sites[sites.size() == 1 ? 0 : i])});
    }
    for (std::uint32_t i = 0; site.kind == SiteKind::Sample && i < sites.size(); ++i) {
      Variable& variable = net.variables_[variable_of_site[net.index_of(sites[i])]];
      variable.block = number;
      variable.member = i;
    }
    block.sites = std::move(sites);
    net.blocks_.push_back(std::move(block));
  }

  Net& net;
  Copier copy;
  Expr state;
  Indices variable_of_site;
  std::vector<Expr> terms, operands;
  std::uint32_t operand_count = 0;
  Indices bounds, masks;  // among the operands
};

Net::Net(std::shared_ptr<const Graph> graph, std::vector<Role> roles)
    : graph_(std::move(graph)), roles_(std::move(roles)) {
  if (const Site* site = find_unmovable(*graph_)) {
    fail(Cause::Unsupported, describe(site->address, site->location),
         " is inside a branch on a latent, where moves on a graph need a proper distribution with "
         "no atoms, and one for each address: use the worlds engine");
  }
  for (const Site& site : graph_->sites)
    state_size_ += site.kind == SiteKind::Sample ? site.shape.size() : 0;
  state_size_ = std::max<std::size_t>(state_size_, 1);
  Builder builder(*this);
  for (std::uint32_t first = 0; const Site& site : graph_->sites) {
    if (site.kind == SiteKind::Sample)
      builder.add_variable(site, std::exchange(first, first + site.shape.size()));
  }
  for (auto& alike : joint::find_alike(graph_->sites)) builder.add_block(std::move(alike));

  // The passes that fuse chains and rows into calls are left for later: they hide dependencies.
  const joint::Formula formula = joint::simplified(
      joint::pack(by_columns({builder.state, {join(builder.terms), join(builder.operands)}})));
  Tape& tape = *formula.tape();
  const NodeId all_terms = formula.outputs[0].node_on(tape);
  operands_ = formula.outputs[1].node_on(tape);
  all_terms_ = {formula.theta, {formula.outputs[0]}};
  wiring_.emplace(formula.tape());
  for (std::uint32_t i = 0; i < terms_.size(); ++i)
    terms_[i].element = wiring_->views().source({all_terms, i});
  concurrent_ = is_concurrent(*builder.copy.tape()) && is_concurrent(*graph_->tape);
  connect();
  bounding_ = behind(builder.bounds);
  deciding_ = behind(builder.masks);
}

void Net::connect() {
  using Set = Dependence::Set;
  std::vector<Set> labels(state_size_);
  for (LatentId id = 0; id < latents(); ++id) {
    std::fill_n(labels.begin() + variable(id).first, variable(id).size, id + 1);
  }
  const Dependence& sets = dependence_.emplace(
      *wiring_, latents(), [&](Element input) { return labels[input.position]; });
  std::vector<std::pair<std::uint32_t, std::uint32_t>> entries;
  for (Set set = 0; set < sets.sets(); ++set) {
    for (const Set part : sets.parts(set)) entries.emplace_back(part, set);
  }
  unions_ = Lists(sets.sets(), entries);
  entries.clear();
  for (std::uint32_t i = 0; i < terms_.size(); ++i)
    entries.emplace_back(sets.of(terms_[i].element), i);
  // A move finds the latents that it adds by their terms. That of one with a single value is a
  // constant zero, so it is listed under the branch's condition.
  for (const LatentId id : occasional_) {
    const Variable& own = variable(id);
    if (own.size > 0 && own.reached && entries[own_term(id)].first == 0)
      entries[own_term(id)].first = sets.of(operand(*own.reached));
  }
  terms_of_ = Lists(sets.sets(), entries);
}

std::vector<bool> Net::behind(const Indices& operands) const {
  using Set = Dependence::Set;
  const Dependence& sets = *dependence_;
  std::vector<Set> own;
  for (const std::uint32_t position : operands) own.push_back(sets.of(operand(position)));
  std::vector<bool> found(latents());
  SetSearch search;
  for (const Set set : search(sets.sets(), own, [&](Set of) { return sets.parts(of); })) {
    if (set != 0 && set <= latents()) found[set - 1] = true;
  }
  return found;
}

const Routine& Net::scorer() const {
  std::call_once(compiled_, [this] {
    scorer_.emplace(std::span(&all_terms_.theta, 1), all_terms_.outputs, Routine::Batching::Single,
                    true);
  });
  return *scorer_;
}

std::optional<LatentId> Net::id_of(const Address& address) const {
  const auto found = ids_.find(address);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

std::uint32_t Net::own_term(LatentId id) const {
  return blocks_[variable(id).block].first_term + variable(id).member;
}

joint::Formula Net::formula_of(std::span<const Expr> values) const {
  Copier copy(graph_->tape);
  const Expr state = Expr::input(copy.tape(), shape_of(state_size_), DType::Real);
  std::vector<NodeId> roots;
  for (const Expr& value : values) {
    if (!value.is_concrete()) roots.push_back(value.node());
  }
  const std::vector<std::uint32_t> uses = use_counts(*graph_->tape, roots);
  for (const Variable& variable : variables_) {
    const NodeId node = variable.site->value.node();
    if (node >= uses.size() || uses[node] == 0) continue;
    const Expr elements = take(state, positions(variable.first, variable.size));
    copy.bind(node, variable.is_whole() ? floor(elements) : variable.seen(elements));
  }
  std::vector<Expr> copies;
  copies.reserve(values.size());
  for (const Expr& value : values) copies.push_back(copy(value));
  return joint::rerolled({state, {join(copies)}});
}

std::shared_ptr<const Net> Nets::under(const Policy* policy) {
  std::vector<Role> roles = roles_under(*graph_, policy);
  {
    const std::scoped_lock lock(mutex_);
    if (last_ && last_->roles() == roles) return last_;
  }
  // Building may call the model's own code, so it holds no lock.
  auto net = std::make_shared<const Net>(graph_, std::move(roles));
  const std::scoped_lock lock(mutex_);
  return last_ = std::move(net);
}

}  // namespace worldfork::moves
