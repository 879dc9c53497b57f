// A graph as a factor graph: a vector of state, and the terms of the log density over it.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "graph/dependence.hpp"
#include "graph/moves/slice.hpp"
#include "worldfork/graph/graph.hpp"
#include "worldfork/trace/walker.hpp"

namespace worldfork::moves {

/// What a policy makes of a site.
enum class Role : std::uint8_t {
  Plain,
  Constrained,  ///< A sample with a given value, which is scored.
  Unscored,     ///< A sample with a given value, or an observation, that adds no term.
};
std::vector<Role> roles_under(const Graph& graph, const Policy* policy);

/// The first sample in a branch that moves cannot add to a run and drop from it, or null.
const Site* find_unmovable(const Graph& graph);

/// A sample, whose elements lie in the state from `first` on.
struct Variable {
  const Site* site;
  std::uint32_t first;
  std::uint32_t size;
  Role role;
  Support::Kind kind;
  /// Formulas see a whole number as clamped to these, so that lookups have narrow windows.
  double low = -kInfinity;
  double high = kInfinity;
  bool fixed_bounds = true;  ///< Whether its support is the same in every state.
  std::uint32_t block = 0;
  std::uint32_t member = 0;  ///< Among the sites of its block.
  std::uint32_t guide = 0;   ///< Where its proposal's parameters start among the operands.
  /// For one in a branch, the operand that tells whether the run has it. If not, its elements are
  /// any finite numbers, and no term reads them.
  std::optional<std::uint32_t> reached{};

  bool is_whole() const { return kind == Support::Kind::Integer || kind == Support::Kind::Counts; }
  /// Whether formulas see these elements as they are. No others are in the support.
  bool admits(std::span<const double> elements) const;
  /// The value that formulas take for the variable's `elements` of the state.
  Expr seen(const Expr& elements) const;
};

/// Sites that are scored as one, with a term for each event; or a factor, with one for each addend.
struct Block {
  std::vector<const Site*> sites;
  Law law;  ///< Only its families and shapes count. Several sites lie along its first axis.
  Shape batch;
  std::uint32_t first_term = 0;
  /// Where these start among the operands. The parameters come in the order of `Law::map`.
  std::vector<std::uint32_t> parameters;
  std::uint32_t value = 0;
  std::optional<std::uint32_t> present;

  bool is_likelihood() const { return sites[0]->kind != SiteKind::Sample; }
};

/// One addend of the log density: NaN where a parameter is invalid.
struct Term {
  Element element;
  std::uint32_t block;
  std::uint32_t site;
};

/// Lists of numbers, one for each key.
class Lists {
 public:
  Lists() = default;
  Lists(std::size_t keys, const std::vector<std::pair<std::uint32_t, std::uint32_t>>& entries);
  std::span<const std::uint32_t> operator[](std::size_t key) const {
    return std::span(items_).subspan(starts_[key], starts_[key + 1] - starts_[key]);
  }

 private:
  Indices starts_, items_;
};

/// It never changes, so threads may share it.
class Net {
 public:
  Net(std::shared_ptr<const Graph> graph, std::vector<Role> roles);

  const Graph& graph() const { return *graph_; }
  const std::vector<Role>& roles() const { return roles_; }
  std::uint32_t index_of(const Site* site) const {
    return static_cast<std::uint32_t>(site - graph_->sites.data());
  }
  /// Whether every function that it calls is `Function::concurrent`.
  bool concurrent() const { return concurrent_; }

  std::size_t state_size() const { return state_size_; }
  /// In the order of the sites, as the latents are.
  std::span<const Variable> variables() const { return variables_; }
  std::size_t latents() const { return latents_.size(); }
  const Variable& variable(LatentId id) const { return variables_[variable_of_[id]]; }
  const Latent& latent(LatentId id) const { return latents_[id]; }
  std::optional<LatentId> id_of(const Address& address) const;
  /// Those that have both atoms and a density, with atoms that depend on other latents.
  std::span<const LatentId> with_moving_atoms() const { return with_moving_atoms_; }
  /// Those that only some runs have.
  std::span<const LatentId> occasional() const { return occasional_; }
  /// Whether it has a say in which of those a run has.
  bool decides(LatentId id) const { return deciding_[id]; }
  /// Whether the bounds of some sample's support, or its atoms, depend on it.
  bool bounds_another(LatentId id) const { return bounding_[id]; }

  const Wiring& wiring() const { return *wiring_; }
  std::span<const Block> blocks() const { return blocks_; }
  std::span<const Term> terms() const { return terms_; }
  bool is_likelihood(std::uint32_t term) const {
    return blocks_[terms_[term].block].is_likelihood();
  }
  /// The term of a latent's first event; those of the others follow.
  std::uint32_t own_term(LatentId id) const;
  Element operand(std::size_t position) const {
    return wiring_->views().source({operands_, static_cast<std::uint32_t>(position)});
  }
  Element input(std::uint32_t place) const { return {wiring_->tape()->inputs()[0], place}; }

  /// Its input is the state, and its output every term. It is compiled when first asked for.
  const Routine& scorer() const;

  /// Latent `id` has the label `id + 1`.
  const Dependence& dependence() const { return *dependence_; }
  /// The sets that have this one as a part, and the terms that have exactly its dependencies.
  std::span<const Dependence::Set> unions_of(Dependence::Set set) const { return unions_[set]; }
  std::span<const std::uint32_t> terms_of(Dependence::Set set) const { return terms_of_[set]; }

  /// One output: these values of the graph, end to end, as a function of the state.
  joint::Formula formula_of(std::span<const Expr> values) const;

 private:
  struct Builder;
  void connect();
  /// For each latent, whether one of these operands depends on it.
  std::vector<bool> behind(const Indices& operands) const;

  std::shared_ptr<const Graph> graph_;
  std::vector<Role> roles_;
  std::size_t state_size_ = 0;
  std::vector<Variable> variables_;
  Indices variable_of_;
  std::vector<Latent> latents_;
  std::unordered_map<Address, LatentId> ids_;
  std::vector<bool> bounding_, deciding_;
  std::vector<LatentId> with_moving_atoms_, occasional_;
  std::vector<Block> blocks_;
  std::vector<Term> terms_;
  NodeId operands_ = 0;
  joint::Formula all_terms_;
  mutable std::once_flag compiled_;
  mutable std::optional<Routine> scorer_;
  std::optional<Wiring> wiring_;
  std::optional<Dependence> dependence_;
  Lists unions_, terms_of_;
  bool concurrent_ = true;
};

/// Keeps the net that was last used on a graph. Threads may share it.
class Nets {
 public:
  explicit Nets(std::shared_ptr<const Graph> graph) : graph_(std::move(graph)) {}
  std::shared_ptr<const Net> under(const Policy* policy);

 private:
  std::shared_ptr<const Graph> graph_;
  std::mutex mutex_;
  std::shared_ptr<const Net> last_;
};

}  // namespace worldfork::moves
