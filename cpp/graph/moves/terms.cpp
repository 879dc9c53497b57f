#include "graph/moves/terms.hpp"

#include "graph/flat.hpp"
#include "graph/moves/rows.hpp"
#include "worldfork/expr/layout.hpp"
#include "worldfork/trace/guard.hpp"

namespace worldfork::moves {
namespace {

using namespace flat;

/// Appends numbers whose sum is `x`. A part with other users may be
/// reached by many paths, so the number of parts is bounded.
void take_apart(const Expr& x, std::vector<Expr>& addends) {
  const std::size_t most = x.is_concrete() ? 0 : x.tape()->size();
  std::vector<std::pair<Expr, Expr>> pending{{x, 1.0}};
  for (std::size_t visits = 0; !pending.empty(); ++visits) {
    const auto [part, factor] = std::move(pending.back());
    pending.pop_back();
    const Op op = visits < most && part.size() == 1 ? op_of(part) : Op::Constant;
    const std::vector<Expr> of =
        op == Op::Constant ? std::vector<Expr>{} : operands_of(part.tape(), part.node());
    const auto is_finite = [&](const Expr& y) {
      return y.is_concrete() && y.item() != 0 && abs(y.item()) < kInfinity;
    };
    if (op == Op::Sum || op == Op::Negate) {
      pending.emplace_back(of[0], op == Op::Sum ? factor : -factor);
    } else if (op == Op::Add || op == Op::Subtract) {
      pending.emplace_back(of[0], factor);
      pending.emplace_back(of[1], op == Op::Add ? factor : -factor);
    } else if (op == Op::Multiply && (is_finite(of[0]) || is_finite(of[1]))) {
      const std::size_t number = is_finite(of[0]) ? 0 : 1;
      pending.emplace_back(of[1 - number], factor * of[number]);
    } else if (op == Op::Multiply && (op_of(of[0]) == Op::Sum) != (op_of(of[1]) == Op::Sum)) {
      const std::size_t total = op_of(of[0]) == Op::Sum ? 0 : 1;
      pending.emplace_back(of[total], factor * of[1 - total]);
    } else if (op == Op::Divide && is_finite(of[1])) {
      pending.emplace_back(of[0], factor / of[1]);
    } else {
      addends.push_back(times(factor, part));
    }
  }
}

/// A guard tests all the elements of an index at once.
Expr guard_terms(const Expr& guard) {
  if (op_of(guard) != Op::Where) return guard;
  const std::vector<Expr> of = operands_of(guard.tape(), guard.node());
  if (op_of(of[0]) != Op::Product || uniform_value(of[1]) != 0.0 || !of[2].is_concrete())
    return guard;
  return where(operands_of(guard.tape(), of[0].node())[0], 0.0, of[2]);
}

}  // namespace

Expr terms_of_site(const Site& site) {
  if (is_guard(site)) return guard_terms(site.value);
  if (site.kind == SiteKind::Factor) {
    std::vector<Expr> addends;
    take_apart(site.value, addends);
    return join(addends);
  }
  const std::optional<Expr> by_row = terms_by_row(site);
  const Expr terms =
      by_row ? *by_row : where(site.law.valid(), site.law.log_prob(site.value), kNaN);
  return flatten(
      broadcast_to(site.present ? where(*site.present, terms, 0.0) : terms, site.batch_shape()));
}

joint::Formula by_columns(const joint::Formula& formula) {
  const std::shared_ptr<Tape>& tape = formula.tape();
  Copier copy(tape);
  bool found = false;
  for (NodeId id = 0, end = tape->size(); id < end; ++id) {
    const Node node = (*tape)[id];
    const std::int64_t n = node.dims[0], columns = node.dims[1];
    if (node.op != Op::SolveLower || columns == 1 || node.size != n * columns) continue;
    const std::vector<Expr> x = operands_of(tape, id);
    if (!x[0].is_concrete() && columns < n) continue;  // the inverse would cost more than the solve
    const Expr inverse = solve_lower(x[0].reshaped({n, n}), eye(n));
    copy.replace(id, transpose(matmul(transpose(x[1].reshaped({n, columns})), transpose(inverse))));
    found = true;
  }
  return found ? formula.copied(copy) : formula;
}

}  // namespace worldfork::moves
