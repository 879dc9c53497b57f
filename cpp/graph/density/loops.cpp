#include "graph/density/loops.hpp"

#include <algorithm>
#include <array>
#include <boost/graph/compressed_sparse_row_graph.hpp>
#include <boost/graph/strong_components.hpp>
#include <unordered_map>
#include <utility>

#include "graph/simplify.hpp"
#include "worldfork/random/key.hpp"

namespace worldfork::joint {
namespace {

/// How far below a node its statement is read from.
constexpr int kStatementDepth = 4;
/// A recurrent component is at least this deep, with fewer nodes than this at an average depth.
constexpr std::size_t kLongChain = 16;
constexpr std::size_t kWideChain = 12;

std::vector<std::uint64_t> find_statements(const Tape& tape, const std::vector<bool>& needed) {
  std::vector<std::uint64_t> statements(tape.size());
  for (int round = 0; round <= kStatementDepth; ++round) {
    // From the top down, so that the operands still hold the last round's.
    for (NodeId id = tape.size(); id-- > 0;) {
      if (!needed[id]) continue;
      std::uint64_t hash = static_cast<std::uint64_t>(tape[id].op) + 1;
      for (const NodeId operand : tape.operands(id)) hash = random_bits(statements[operand], hash);
      statements[id] = hash;
    }
  }
  return statements;
}

}  // namespace

Loops::Loops(const Tape& tape, std::span<const NodeId> roots) : component_of(tape.size()) {
  const std::vector<bool> needed = needed_nodes(tape, roots);
  statements = find_statements(tape, needed);

  std::unordered_map<std::uint64_t, std::uint32_t> numbers;
  std::vector<std::pair<std::uint32_t, std::uint32_t>> edges;
  std::vector<std::array<std::uint32_t, 3>> last_targets;
  for (NodeId id = 0; id < tape.size(); ++id) {
    if (!needed[id]) continue;
    const std::uint32_t number = numbers.try_emplace(statements[id], numbers.size()).first->second;
    component_of[id] = number;
    last_targets.resize(numbers.size(), {number, number, number});
    for (std::size_t k = 0; const NodeId operand : tape.operands(id)) {
      const std::uint32_t target = component_of[operand];
      const std::size_t slot = std::min<std::size_t>(k++, 2);
      if (std::exchange(last_targets[number].at(slot), target) != target)
        edges.emplace_back(number, target);
    }
  }
  if (numbers.empty()) return;

  // Tarjan's algorithm numbers a component after all that it reaches.
  const boost::compressed_sparse_row_graph<> graph(boost::edges_are_unsorted_multi_pass,
                                                   edges.begin(), edges.end(), numbers.size());
  std::vector<std::uint32_t> ranks(numbers.size());
  components.resize(boost::strong_components(
      graph, boost::make_iterator_property_map(ranks.begin(), get(boost::vertex_index, graph))));

  std::vector<std::uint32_t> depths(tape.size());
  std::vector<std::size_t> deepest(components.size());
  for (NodeId id = 0; id < tape.size(); ++id) {
    if (!needed[id]) continue;
    const std::uint32_t component = component_of[id] = ranks[component_of[id]];
    components[component].nodes.push_back(id);
    for (const NodeId operand : tape.operands(id)) {
      if (component_of[operand] == component)
        depths[id] = std::max(depths[id], depths[operand] + 1);
    }
    deepest[component] = std::max<std::size_t>(deepest[component], depths[id]);
  }
  for (std::size_t c = 0; c < components.size(); ++c) {
    components[c].recurrent =
        deepest[c] >= kLongChain && components[c].nodes.size() < kWideChain * deepest[c];
  }
}

}  // namespace worldfork::joint
