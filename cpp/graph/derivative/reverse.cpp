// Reverse-mode differentiation (Griewank and Walther 2008) by transforming the tape: the adjoints
// are recorded as more nodes, so the passes and the compiler treat them like any others.
//
// An adjoint is "masked" where some of its zeros mean "not selected". Those zeros absorb a NaN or
// infinite partial; everywhere else a plain product is recorded.
#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "graph/derivative.hpp"
#include "graph/derivative/rules.hpp"
#include "graph/flat.hpp"
#include "graph/intrinsics.hpp"
#include "graph/views.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::derivative {
namespace {

using namespace flat;

/// A gather this long is scattered by itself, in step with the loop that makes its adjoint.
constexpr std::size_t kLongGather = 64;
/// A matrix with this many products by vectors gets one adjoint for them all.
constexpr std::size_t kManyProducts = 4;

Expr product_of(const Scaled& x) { return times(x.scale, x.value); }

Scaled scaled(const Expr& scale, const Expr& value) {
  return value.size() == 1 ? Scaled{times(scale, value)} : Scaled{scale, value};
}

Scaled added(const Scaled& a, const Scaled& b) {
  const auto scale = uniform_value(a.scale);
  if (scale && scale == uniform_value(b.scale)) return scaled(a.scale, a.value + b.value);
  return scaled(1.0, product_of(a) + product_of(b));
}

/// The adjoint of a gather at known positions.
struct Piece {
  Scaled flow;
  Indices positions;
  bool masked;
};

/// The products of a matrix with vectors, as the steps of a loop have them.
struct Products {
  std::vector<Expr> vectors;
  std::vector<Expr> flows;
};

struct Adjoint {
  std::optional<Scaled> total;
  std::vector<Piece> pieces;
  /// By the matrix's place among the operands, the vectors' size, and whether they are masked.
  std::map<std::tuple<std::size_t, std::size_t, bool>, Products> products;
  bool masked = true;

  void add(const Scaled& flow, bool flow_masked) {
    total = total ? added(*total, flow) : flow;
    masked = masked && flow_masked;
  }

  /// Adds the pieces to the total, at a cost that follows their sizes and not their number.
  void settle(std::size_t size) {
    for (const auto& [kind, with] : products) {
      const auto [k, length, with_mask] = kind;
      add(scaled(1.0, matrix_adjoint(k, with.vectors, with.flows, with_mask)), with_mask);
    }
    if (pieces.empty()) return;
    std::vector<std::uint32_t> hits(size);
    std::vector<bool> selected(size);
    for (const Piece& piece : pieces) {
      for (const std::uint32_t position : piece.positions) {
        ++hits[position];
        if (!piece.masked) selected[position] = true;
      }
    }
    const bool has_gaps = std::find(selected.begin(), selected.end(), false) != selected.end();

    Bundle disjoint;
    Bundle overlapping;
    for (const Piece& piece : pieces) {
      if (std::ranges::all_of(piece.positions, [&](std::uint32_t at) { return hits[at] == 1; })) {
        disjoint.add(piece.flow, piece.positions);
      } else if (piece.positions.size() < std::max(kLongGather, size / 4)) {
        overlapping.add(piece.flow, piece.positions);
      } else if (std::ranges::adjacent_find(piece.positions, std::greater_equal<>()) ==
                 piece.positions.end()) {
        Bundle alone;
        alone.add({1.0, piece.flow.value}, piece.positions);
        add(scaled(piece.flow.scale, alone.placed(size)), has_gaps);
      } else {
        add(scaled(piece.flow.scale, scattered(piece.flow.value, piece.positions, size)), has_gaps);
      }
    }
    if (!disjoint.values.empty()) add(scaled(1.0, disjoint.placed(size)), has_gaps);
    if (!overlapping.values.empty()) {
      add(scaled(1.0, scattered(join(overlapping.values), overlapping.positions, size)), has_gaps);
    }
  }

 private:
  static Expr scattered(const Expr& values, const Indices& positions, std::size_t size) {
    // Positions that go round and round, as a broadcast row's do, are first summed in whole blocks.
    const auto again = std::find(positions.begin() + 1, positions.end(), positions[0]);
    const std::size_t turn = again - positions.begin(), period = std::lcm(turn, kLongGather);
    if (turn == 1 || positions.size() < 4 * period ||
        !std::equal(again, positions.end(), positions.begin()))
      return scatter(values, from_indices(positions), size);
    Indices phases(positions.size());
    for (std::size_t i = 0; i < phases.size(); ++i) phases[i] = i % period;
    return scatter(scatter(values, from_indices(phases), period),
                   from_indices(std::span(positions).first(period)), size);
  }

  struct Bundle {
    std::vector<Expr> values;
    Indices positions;

    void add(const Scaled& flow, const Indices& at) {
      values.push_back(spread(product_of(flow), at.size()));
      positions.insert(positions.end(), at.begin(), at.end());
    }
    /// Each value at its own position, and zero elsewhere.
    Expr placed(std::size_t size) {
      Indices inverse(size, positions.size());
      for (std::size_t i = 0; i < positions.size(); ++i) inverse[positions[i]] = i;
      values.emplace_back(0.0);
      return take(join(values), inverse);
    }
  };
};

class Sweep {
 public:
  Sweep(const Expr& output, std::span<const Expr> inputs)
      : tape_(output.tape()), views_(*tape_), varies_(tape_->size()) {
    for (const Expr& input : inputs) varies_[input.node()] = true;
    for (NodeId id = 0; id <= output.node(); ++id) {
      const auto varies = [&](NodeId operand) -> bool { return varies_[operand]; };
      if (std::ranges::any_of(tape_->operands(id), varies)) varies_[id] = true;
      for (const std::size_t k : {0, 1}) {
        if (is_by_vector(id, k)) ++vector_products_[tape_->operands(id)[k]];
      }
    }
  }

  void run(NodeId output, const Expr& seed) {
    adjoints_[output].add(scaled(1.0, flatten(seed)), !uniform_value(seed));
    for (NodeId id = output + 1; id-- > 0;) {
      const auto found = adjoints_.find(id);
      if (found == adjoints_.end()) continue;
      found->second.settle((*tape_)[id].size);
      if ((*tape_)[id].operand_count == 0) continue;
      const Adjoint adjoint = std::move(found->second);
      adjoints_.erase(found);
      if (adjoint.total) visit(id, *adjoint.total, adjoint.masked);
    }
  }

  Expr result(const Expr& input) const {
    const auto found = adjoints_.find(input.node());
    const bool reached = found != adjoints_.end() && found->second.total;
    const Expr total = reached ? product_of(*found->second.total) : 0.0;
    return spread(total, input.size()).reshaped(input.shape()).as(DType::Real);
  }

 private:
  /// Whether node `id` is the product of one matrix, its operand `k`, with one vector.
  bool is_by_vector(NodeId id, std::size_t k) const {
    const Node& node = (*tape_)[id];
    return node.op == Op::MatMul && node.dims[k == 0 ? 2 : 0] == 1 && node.dims[1] > 1 &&
           node.size > 1 && std::cmp_equal(node.size, node.dims[k == 0 ? 0 : 2]);
  }

  void visit(NodeId id, const Scaled& g, bool masked) {
    const Node node = (*tape_)[id];
    const std::vector<NodeId> ids(tape_->operands(id).begin(), tape_->operands(id).end());
    const std::vector<Expr> x = operands_of(tape_, id);
    const Expr y = value_of(tape_, id);
    std::vector<bool> wanted(ids.size());
    for (std::size_t k = 0; k < ids.size(); ++k) wanted[k] = varies_[ids[k]] && x[k].size() > 0;
    const auto send = [&](std::size_t k, const Expr& value, bool value_masked) {
      adjoints_[ids[k]].add(scaled(g.scale, value), value_masked);
    };

    if (node.size == 0 || is_noise(node.op)) return;
    if (node.op == Op::Gather) {
      if (!wanted[0]) return;
      if (!views_.is_view(id)) return send(0, scatter(g.value, x[1], x[0].size()), true);
      if (x[0].size() == 1) return send(0, total_of(g.value, node.size), masked);
      adjoints_[ids[0]].pieces.push_back({g, to_indices(x[1].array().elements()), masked});
    } else if (node.op == Op::Concat) {
      for (std::size_t k = 0, first = 0; k < ids.size(); first += x[k++].size()) {
        if (wanted[k]) send(k, take(g.value, positions(first, x[k].size())), masked);
      }
    } else if (node.op == Op::Call) {
      // A call is given its true adjoint, so that it can tell when none of it was selected.
      const std::shared_ptr<const Function> function = tape_->function(id);
      const auto flows = call_adjoints(function, x, y, product_of(g), wanted, masked);
      for (std::size_t k = 0; k < ids.size(); ++k) {
        if (wanted[k] && flows[k]) adjoints_[ids[k]].add(scaled(1.0, *flows[k]), masked);
      }
    } else if (is_elementwise(node.op)) {
      const bool square = node.op == Op::Multiply && ids[0] == ids[1];
      const bool selects = node.op == Op::Where || node.op == Op::Minimum || node.op == Op::Maximum;
      for (std::size_t k = square ? 1 : 0; k < ids.size(); ++k) {
        auto flow = wanted[k] ? chain(node.op, k, x, y, g, masked) : std::nullopt;
        if (!flow) continue;
        if (square) flow->scale = 2.0 * flow->scale;
        if (x[k].size() < node.size) flow = scaled(flow->scale, total_of(flow->value, node.size));
        adjoints_[ids[k]].add(*flow, masked || selects);
      }
    } else {
      const Scaled seed = masked ? Scaled{1.0, product_of(g)} : g;
      for (std::size_t k = 0; k < ids.size(); ++k) {
        if (!wanted[k]) continue;
        if (is_by_vector(id, k) && vector_products_[ids[k]] >= kManyProducts) {
          Products& products = adjoints_[ids[k]].products[{k, x[1 - k].size(), masked}];
          products.vectors.push_back(x[1 - k]);
          products.flows.push_back(spread(product_of(g), node.size));
          continue;
        }
        const Expr flow = array_adjoint(node, k, x, y, seed.value, masked);
        adjoints_[ids[k]].add(scaled(seed.scale, flow), masked || node.op == Op::Max);
      }
    }
  }

  static Expr total_of(const Expr& value, std::size_t size) {
    return value.size() == 1 ? times(value, static_cast<double>(size)) : sum(value);
  }

  static std::optional<Scaled> chain(Op op, std::size_t k, std::span<const Expr> x, const Expr& y,
                                     const Scaled& g, bool masked) {
    if (op == Op::Where) {
      if (k == 0) return {};
      const Scaled kept = g.scale.is_concrete() ? g : Scaled{1.0, product_of(g)};
      return scaled(kept.scale,
                    k == 1 ? where(x[0], kept.value, 0.0) : where(x[0], 0.0, kept.value));
    }
    const auto slope = partial(op, k, x, y);
    if (!slope) return {};
    const Expr value = flatten(slope->value);
    const bool finite = value.is_concrete() && uniform_value(abs(value) < kInfinity) == 1.0;
    // The logarithm of a zero probability is common, and harmless where its weight is zero too.
    if ((masked || op == Op::Log) && !finite) {
      const Scaled kept =
          g.scale.is_concrete() && g.value.size() > 1 ? g : Scaled{1.0, product_of(g)};
      if (!uniform_value(kept.value) || uniform_value(kept.value) == 0.0) {
        return scaled(times(kept.scale, slope->scale),
                      where(kept.value == 0.0, 0.0, kept.value * value));
      }
    }
    const Expr scale = times(g.scale, slope->scale);
    return value.size() == 1 ? Scaled{times(scale, value), g.value}
                             : Scaled{scale, times(g.value, value)};
  }

  std::shared_ptr<Tape> tape_;
  Views views_;
  std::vector<bool> varies_;
  std::unordered_map<NodeId, std::size_t> vector_products_;  // of each matrix
  std::unordered_map<NodeId, Adjoint> adjoints_;
};

}  // namespace
}  // namespace worldfork::derivative

namespace worldfork {

std::vector<Expr> pull_back(const Expr& output, const Expr& seed, std::span<const Expr> inputs) {
  std::vector<Expr> results;
  results.reserve(inputs.size());
  if (output.is_concrete()) {
    for (const Expr& input : inputs) results.emplace_back(Array::full(input.shape(), 0));
    return results;
  }
  derivative::Sweep sweep(output, inputs);
  sweep.run(output.node(), seed.size() == 1 ? seed : broadcast_to(seed, output.shape()));
  for (const Expr& input : inputs) results.push_back(sweep.result(input));
  return results;
}

}  // namespace worldfork
