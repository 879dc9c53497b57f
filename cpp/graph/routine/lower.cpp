// Chooses a kernel for each node, fusing it with operands that nothing else needs.
#include <algorithm>
#include <optional>
#include <unordered_map>

#include "graph/flat.hpp"
#include "graph/intrinsics.hpp"
#include "graph/routine/compiler.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/lu.hpp"

namespace worldfork::routine {
namespace {

/// From this many elements on, a fused reduction or a stored matrix repays its fixed cost.
constexpr std::size_t kWorthFusing = 8;
constexpr std::size_t kWorthCompounding = 32;

bool follows(Element a, Element b) { return a.node == b.node && b.position == a.position + 1; }

class Lowering {
 public:
  Lowering(const Tape& tape, const Views& views, std::span<const NodeId> roots)
      : tape_(tape), views_(views), uses_(flat::use_counts(tape, roots)), needed_(uses_.size()) {
    for (const NodeId root : roots) needed_[root] = true;
    for (NodeId id = 0; id < uses_.size(); ++id) {
      if (!is_total(id) || !absorbs(operand(id), Op::Softplus)) continue;
      if (tape[operand(id)].size >= kWorthFusing) softplus_totals_[operand(operand(id))] = id;
    }
  }

  std::vector<Step> steps() {
    std::vector<Step> steps;
    for (NodeId id = uses_.size(); id-- > 0;) {
      if (!needed_[id] || tape_[id].op == Op::Constant || tape_[id].op == Op::Input) continue;
      steps.push_back(step(id));
      for (const NodeId used : steps.back().operands) needed_[used] = true;
    }
    std::ranges::reverse(steps);
    return steps;
  }

 private:
  NodeId operand(NodeId id, std::size_t k = 0) const { return tape_.operands(id)[k]; }
  bool is_total(NodeId id) const { return tape_[id].op == Op::Sum && tape_[id].size == 1; }
  bool absorbs(NodeId id, Op op) const { return tape_[id].op == op && uses_[id] == 1; }
  bool is_zero(NodeId id) const {
    return tape_[id].op == Op::Constant && tape_[id].size == 1 && tape_.constant(id)[0] == 0;
  }
  Step whole(Form form, NodeId id) const {
    return {form, id, {tape_.operands(id).begin(), tape_.operands(id).end()}};
  }

  Step step(NodeId id) {
    const Node& node = tape_[id];
    if (is_noise(node.op))
      fail(Cause::Unsupported, "a compiled formula cannot draw random numbers");
    const auto is_empty = [&](NodeId used) { return tape_[used].size == 0; };
    if (node.size > 0 && views_.is_view(id)) return view(id);
    if (node.size == 0 || std::ranges::any_of(tape_.operands(id), is_empty))
      return whole(Form::Plain, id);
    if (auto sum = as_addends(id)) return *std::move(sum);
    if (is_elementwise(node.op)) return elementwise(id);
    switch (node.op) {
      case Op::Sum:
        return node.size == 1 ? total(id) : whole(Form::RowSum, id);
      case Op::Product:
        return whole(Form::RowProduct, id);
      case Op::Max:
        return whole(Form::RowMax, id);
      case Op::Cumsum:
        return whole(Form::Cumsum, id);
      case Op::MatMul:
        return product(id);
      case Op::Cholesky:
        return whole(Form::Cholesky, id);
      case Op::SolveLower:
        return on_matrices(Form::SolveLower, id, {node.dims[0], node.dims[0], node.dims[1]});
      default:
        return call(id);
    }
  }

  /// A long sum of single elements, whose steps would each wait for the last to reach memory.
  std::optional<Step> as_addends(NodeId id) const {
    const auto adds = [&](NodeId node) {
      const Op op = tape_[node].op;
      return op == Op::Add || op == Op::Subtract || op == Op::Negate;
    };
    if (tape_[id].size != 1 || !adds(id)) return {};
    Step step{Form::Addends, id, {}, 1, id};
    boost::container::small_vector<std::pair<NodeId, double>, 8> pending{{id, 1}};
    while (!pending.empty()) {
      const auto [node, sign] = pending.back();
      pending.pop_back();
      const Op op = tape_[node].op;
      if (adds(node) && (node == id || uses_[node] == 1)) {
        if (op != Op::Negate) pending.emplace_back(operand(node, 1), op == Op::Add ? sign : -sign);
        pending.emplace_back(operand(node), op == Op::Negate ? -sign : sign);
      } else if (absorbs(node, Op::Multiply)) {
        step.addends.push_back({operand(node), operand(node, 1), sign, true});
        step.operands.insert(step.operands.end(), {operand(node), operand(node, 1)});
      } else {
        step.addends.push_back({node, node, sign, false});
        step.operands.push_back(node);
      }
    }
    return step.addends.size() > 2 ? std::optional(std::move(step)) : std::nullopt;
  }

  Step elementwise(NodeId id) {
    Step step = whole(Form::Elementwise, id);
    const Op op = tape_[id].op;
    const auto x = tape_.operands(id);
    step.rows = tape_[id].size;
    step.swept = id;
    const auto is_product = [&](NodeId used) {
      return absorbs(used, Op::Multiply) && tape_[used].size == step.rows;
    };

    if ((op == Op::Add || op == Op::Subtract) && (is_product(x[0]) || is_product(x[1]))) {
      const std::size_t k = is_product(x[1]) ? 1 : 0;
      step.form = op == Op::Add ? Form::MultiplyAdd
                  : k == 0      ? Form::MultiplySubtract
                                : Form::SubtractProduct;
      step.operands = {operand(x[k], 0), operand(x[k], 1), x[1 - k]};
    } else if (op == Op::Where && tape_[x[0]].op == Op::Equal && is_zero(operand(x[0], 1)) &&
               is_zero(x[1]) && tape_[x[2]].op == Op::Multiply) {
      for (std::size_t k = 0; k < 2; ++k) {
        if (operand(x[2], k) != operand(x[0])) continue;
        step.form = Form::Weigh;
        step.operands = {operand(x[2], k), operand(x[2], 1 - k)};
      }
    } else if (op == Op::Multiply) {
      for (std::size_t k = 0; k < 2; ++k) {
        if (!absorbs(x[k], Op::Subtract) || !is_product(operand(x[k], 1))) continue;
        const auto factors = tape_.operands(operand(x[k], 1));
        if (factors[0] != factors[1]) continue;
        step.form = Form::TanhSlope;
        step.operands = {x[1 - k], factors[0], operand(x[k], 0)};
      }
    } else if (op == Op::Expit) {
      // The total comes first on the tape, and makes this on the way.
      const auto total = softplus_totals_.find(x[0]);
      if (total != softplus_totals_.end() && total->second < id) {
        slopes_[total->second] = id;
        step.form = Form::Alias;
        step.operands.clear();
      }
    }
    return step;
  }

  Step total(NodeId id) {
    const NodeId x = operand(id);
    Step step{Form::Total, id, {x}, tape_[x].size};
    if (absorbs(x, Op::Multiply)) {
      step.form = Form::Dot;
    } else if (absorbs(x, Op::Log) && step.rows >= kWorthFusing) {
      step.form = Form::TotalLog;
    } else if (absorbs(x, Op::Log1p) && step.rows >= kWorthCompounding) {
      step.form = Form::TotalLog1p;
    } else if (slopes_.contains(id)) {
      step.form = Form::TotalSoftplus;
      step.swept = slopes_[id];
    } else if (absorbs(x, Op::Softplus) && step.rows >= kWorthFusing) {
      step.form = Form::TotalSoftplusAlone;
    } else {
      return step;
    }
    step.operands.assign(tape_.operands(x).begin(), tape_.operands(x).end());
    return step;
  }

  Step product(NodeId id) const {
    const auto [m, k, n] = tape_[id].dims;
    const std::size_t size = tape_[id].size;
    const auto inner = static_cast<std::uint32_t>(k);
    if (size == 1) return {Form::Dot, id, {operand(id, 0), operand(id, 1)}, inner};
    for (std::size_t side = 0; side < 2; ++side) {
      const bool by_vector = tape_[operand(id, 1 - side)].size == inner &&
                             size == static_cast<std::size_t>(side == 0 ? m : n);
      if (!by_vector || tape_[operand(id, side)].op != Op::Constant) continue;
      Step step{Form::ColumnDots, id, {operand(id, 1 - side)}, inner, kNoNode, operand(id, side)};
      // Short dot products would spend their time on folding vectors.
      if (size >= inner || inner < 8 * kChunk) {
        step.form = Form::Columns;
        step.rows = size;
        step.swept = id;
      }
      if (step.form == Form::ColumnDots || size >= kWorthFusing || inner < kChunk) return step;
      return {Form::ColumnDots, id, step.operands, inner, kNoNode, step.matrix};
    }
    return on_matrices(Form::MatMul, id, tape_[id].dims);
  }

  /// Reads a transposed, reversed or sliced operand in place. The right one's rows must be runs.
  Step on_matrices(Form form, NodeId id, const Dims& dims) const {
    const auto [m, k, n] = dims;
    Step step = whole(form, id);
    step.left = {0, k, 1};
    step.right = {0, n, 1};
    if (tape_[id].size != static_cast<std::size_t>(m) * n) return step;
    const auto left = strides_of(step.operands[0], k), right = strides_of(step.operands[1], n);
    if (left) std::tie(step.operands[0], step.left) = *left;
    if (right && right->second.column == 1 && (n > 1 || form == Form::SolveLower))
      std::tie(step.operands[1], step.right) = *right;
    return step;
  }

  /// The node in which a view, taken as a matrix, lies evenly spaced.
  std::optional<std::pair<NodeId, Strides>> strides_of(NodeId id, std::uint32_t columns) const {
    if (!views_.is_view(id)) return {};
    const std::uint32_t rows = tape_[id].size / columns;
    const Element first = views_.source({id, 0});
    const auto distance = [&](std::uint32_t position) {
      return static_cast<std::int32_t>(views_.source({id, position}).position - first.position);
    };
    const Strides strides{first.position, rows > 1 ? distance(columns) : 0,
                          columns > 1 ? distance(1) : 1};
    for (std::uint32_t i = 0; i < rows; ++i) {
      for (std::uint32_t j = 0; j < columns; ++j) {
        const Element expected{first.node, first.position + i * strides.row + j * strides.column};
        if (views_.source({id, i * columns + j}) != expected) return {};
      }
    }
    return std::pair(first.node, strides);
  }

  Step call(NodeId id) const {
    if (const auto* recurrence = intrinsic<Recurrence>(tape_, id)) {
      return whole(recurrence->transposed() ? Form::TransposedRecurrence : Form::Recurrence, id);
    }
    if (const Lu* lu = intrinsic<Lu>(tape_, id); lu && lu->part() != Lu::Part::Determinant) {
      return whole(lu->part() == Lu::Part::Factors ? Form::Factorise
                   : lu->part() == Lu::Part::Solve ? Form::Solve
                                                   : Form::SolveTransposed,
                   id);
    }
    if (intrinsic<LogSumExp>(tape_, id)) return whole(Form::LogSumExp, id);
    if (intrinsic<Shares>(tape_, id)) return whole(Form::Shares, id);
    if (intrinsic<RowDots>(tape_, id)) return whole(Form::RowDots, id);
    if (intrinsic<RowUpdates>(tape_, id)) return whole(Form::RowUpdates, id);
    if (intrinsic<Within>(tape_, id)) {
      Step step = whole(Form::Within, id);
      step.rows = tape_[operand(id)].size;
      return step;
    }
    if (intrinsic<Scatter>(tape_, id) && tape_[operand(id, 1)].op == Op::Constant) {
      const auto index = tape_.constant(operand(id, 1));
      Step step{Form::Scatter, id, {operand(id)}, static_cast<std::uint32_t>(index.size())};
      for (std::size_t i = 1; i < index.size(); ++i)
        step.jumps += index[i] == index[i - 1] || index[i] == index[i - 1] + 1 ? 0 : 1;
      if (flat::are_positions(index, tape_[id].size)) return step;
    }
    return whole(Form::Plain, id);
  }

  Step view(NodeId id) const {
    const std::vector<Element> elements = views_.sources(id);
    Step step{Form::Collect, id, {elements[0].node}, tape_[id].size, id};
    bool consecutive = elements.size() > 1 || tape_[elements[0].node].size == 1;
    for (std::size_t i = 1; i < elements.size(); ++i) {
      if (follows(elements[i - 1], elements[i])) continue;
      consecutive = false;
      step.jumps += elements[i - 1] == elements[i] ? 0 : 1;
      if (step.operands.back() != elements[i].node) step.operands.push_back(elements[i].node);
    }
    std::ranges::sort(step.operands);
    step.operands.erase(std::unique(step.operands.begin(), step.operands.end()),
                        step.operands.end());
    step.operands.shrink_to_fit();
    return consecutive ? Step{Form::Alias, id, step.operands} : step;
  }

  const Tape& tape_;
  const Views& views_;
  std::vector<std::uint32_t> uses_;
  std::vector<bool> needed_;
  std::unordered_map<NodeId, NodeId> softplus_totals_;  // by the operand of the softplus
  std::unordered_map<NodeId, NodeId> slopes_;           // the expit that each of those makes
};

}  // namespace

std::vector<Step> lower(const Tape& tape, const Views& views, std::span<const NodeId> roots) {
  std::vector<Step> steps = Lowering(tape, views, roots).steps();
  std::erase_if(steps,
                [](const Step& step) { return step.form == Form::Alias && step.operands.empty(); });
  return steps;
}

}  // namespace worldfork::routine
