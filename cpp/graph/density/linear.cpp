#include "graph/density/linear.hpp"

#include <algorithm>
#include <utility>

#include "graph/density/passes.hpp"
#include "graph/density/rows.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::joint {
namespace {

using namespace flat;

/// How many operations one array is followed through.
constexpr std::size_t kMostOperations = 512;

/// Whether the node is linear in its long operands.
bool is_linear(const Tape& tape, NodeId id) {
  const auto x = tape.operands(id);
  const auto is_factor = [&](NodeId operand) {
    return tape[operand].size == 1 || tape[operand].op == Op::Constant;
  };
  switch (tape[id].op) {
    case Op::Add:
    case Op::Subtract:
    case Op::Negate:
      return true;
    case Op::Multiply:
      return is_factor(x[0]) || is_factor(x[1]);
    case Op::Divide:
      return is_factor(x[1]);
    case Op::Sum:
      return tape[id].size > 1 && tape[id].dims[0] > 0;
    default:
      return false;
  }
}

class Expansion {
 public:
  Expansion(const Expr& root, std::span<const std::uint32_t> uses) : root_(root), uses_(uses) {
    linear_.rows = root.size();
  }

  Linear result() {
    add(root_, 1.0, 1.0);
    return std::move(linear_);
  }

 private:
  /// Adds `coefficient * factor * x`, where `factor` is one number that may depend on θ.
  void add(const Expr& x, const Expr& coefficient, const Expr& factor) {
    if (x.is_concrete() && factor.is_concrete()) {
      linear_.offset = plus(linear_.offset, times(coefficient, x));
    } else if (x.is_concrete()) {
      linear_.dense.push_back({times(coefficient, x), factor, {}});
    } else if (x.size() == 1) {
      linear_.dense.push_back({coefficient, times(factor, x), {}});
    } else if (const auto gather = as_known_gather(x)) {
      add_indexed({coefficient, times(factor, gather->source), gather->index});
    } else if (!expand(x, coefficient, factor)) {
      add_indexed({coefficient, times(factor, x), positions(0, x.size())});
    }
  }

  void add_indexed(Linear::Term term) {
    if (std::ranges::adjacent_find(term.index, std::not_equal_to<>()) == term.index.end()) {
      linear_.dense.push_back(
          {term.coefficient, take(term.value, std::span(term.index).first(1)), {}});
    } else {
      linear_.sparse.push_back(std::move(term));
    }
  }

  bool expand(const Expr& x, const Expr& coefficient, const Expr& factor) {
    const bool is_shared =
        x.node() < uses_.size() && uses_[x.node()] > 1 && x.node() != root_.node();
    if (is_shared || ++operations_ > kMostOperations) return false;
    if (const auto product = as_data_product(x)) {
      const Expr values = times(factor, product->vector);
      for (std::uint32_t k = 0; k < values.size(); ++k) {
        Array column = Array::uninitialised(x.shape());
        for (std::size_t row = 0; double& entry : column.fill_span()) entry = product->at(row++, k);
        linear_.dense.push_back({times(coefficient, column), take(values, {&k, 1}), {}});
      }
      return true;
    }
    if (!is_linear(*x.tape(), x.node())) return false;

    const Op op = (*x.tape())[x.node()].op;
    const std::vector<Expr> operands = operands_of(x.tape(), x.node());
    if (op == Op::Sum) return add_row_sums(operands[0], coefficient, factor);
    if (op == Op::Multiply || op == Op::Divide) {
      const bool second = op == Op::Divide || operands[1].is_concrete() ||
                          (operands[1].size() == 1 && !operands[0].is_concrete());
      const Expr by = op == Op::Divide ? 1.0 / operands[1] : operands[second ? 1 : 0];
      add(operands[second ? 0 : 1], by.is_concrete() ? times(coefficient, by) : coefficient,
          by.is_concrete() ? factor : times(factor, by));
    } else {
      if (op != Op::Negate) add(operands[0], coefficient, factor);
      add(operands.back(), op == Op::Add ? coefficient : -coefficient, factor);
    }
    return true;
  }

  /// For `(X * beta).sum(axis=1)`: the entries must be data times a value that each column shares.
  bool add_row_sums(const Expr& entries, const Expr& coefficient, const Expr& factor) {
    if (entries.is_concrete() || (*entries.tape())[entries.node()].op != Op::Multiply) return false;
    const std::vector<Expr> operands = operands_of(entries.tape(), entries.node());
    const auto gather = as_known_gather(operands[0]);
    if (!gather || !operands[1].is_concrete()) return false;
    const std::size_t width = entries.size() / linear_.rows;
    const Indices& index = gather->index;
    if (!std::equal(index.begin() + static_cast<std::ptrdiff_t>(width), index.end(), index.begin()))
      return false;

    const Expr values = times(factor, gather->source);

    for (std::size_t k = 0; k < width; ++k) {
      const Indices column = positions(k, linear_.rows, width);
      linear_.dense.push_back(
          {times(coefficient, take(operands[1], column)), take(values, {&index[k], 1}), {}});
    }
    return true;
  }

  Expr root_;
  std::span<const std::uint32_t> uses_;
  Linear linear_;
  std::size_t operations_ = 0;
};

}  // namespace

Linear Linear::of(const Expr& x, std::span<const std::uint32_t> uses) {
  return Expansion(x, uses).result();
}

Expr Linear::value() const {
  Expr total = 0.0;
  std::vector<Expr> values;
  std::vector<Expr> columns;
  for (const Term& term : dense) {
    if (term.coefficient.size() == 1) {
      total = plus(total, times(term.coefficient, term.value));
    } else {
      values.push_back(term.value);
      columns.push_back(term.coefficient);
    }
  }
  if (values.size() == 1) total = plus(total, columns[0] * values[0]);
  if (values.size() > 1) {
    const Shape shape{static_cast<std::int64_t>(values.size()), static_cast<std::int64_t>(rows)};
    total = plus(total, flatten(matmul(join(values), join(columns).reshaped(shape))));
  }
  for (const Term& term : sparse)
    total = plus(total, times(term.coefficient, take(term.value, term.index)));
  return spread(plus(total, offset), rows);
}

Formula gather_predictors(const Formula& formula) {
  const std::shared_ptr<Tape>& tape = formula.tape();
  const std::vector<std::uint32_t> uses = use_counts(*tape, formula.roots());
  std::vector<bool> is_part(uses.size());
  Copier copy(tape);
  for (NodeId id = uses.size(); id-- > 0;) {
    if (uses[id] == 0 || (*tape)[id].size < kManyRows || !is_linear(*tape, id)) continue;
    for (const NodeId operand : tape->operands(id)) is_part[operand] = uses[operand] == 1;
    if (is_part[id]) continue;
    // A product that is only shifted has nothing to gain.
    const auto x = tape->operands(id);
    const auto is_whole = [&](NodeId part) {
      return (*tape)[part].size == 1 || (*tape)[part].op == Op::MatMul;
    };
    if (std::ranges::all_of(x, is_whole)) continue;
    const Linear linear = Linear::of(value_of(tape, id), uses);
    const auto has_data = [](const Linear::Term& term) { return term.coefficient.size() > 1; };
    if (std::ranges::count_if(linear.dense, has_data) > 1) copy.replace(id, linear.value());
  }
  return formula.copied(copy);
}

}  // namespace worldfork::joint
