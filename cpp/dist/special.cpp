#include "worldfork/dist/special.hpp"

#include "dist/search.hpp"
#include "worldfork/dist/formula.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {
namespace {

Pointwise::Arguments arguments_at(Operands operands, std::size_t i) {
  Pointwise::Arguments arguments{};
  for (std::size_t k = 0; k < operands.size(); ++k) {
    arguments[k] = operands[k][operands[k].size() == 1 ? 0 : i];
  }
  return arguments;
}

}  // namespace

Pointwise::Pointwise(std::string name, Value value, Partial partial)
    : name_(std::move(name)), value_(std::move(value)), partial_(std::move(partial)) {}

Expr Pointwise::operator()(std::initializer_list<Expr> arguments) const {
  Shape shape;
  for (const Expr& argument : arguments) shape = broadcast(shape, argument.shape());
  std::vector<Expr> operands;
  for (const Expr& argument : arguments) {
    operands.push_back(argument.size() == 1 ? argument : broadcast_to(argument, shape));
  }
  return call(std::shared_ptr<const Function>(std::shared_ptr<void>(), this), operands, shape);
}

void Pointwise::evaluate(Operands operands, std::span<double> result) const {
  for (std::size_t i = 0; i < result.size(); ++i) result[i] = value_(arguments_at(operands, i));
}

void Pointwise::pull_back(Operands operands, std::span<const double> result,
                          std::span<const double> result_adjoint,
                          std::span<const std::span<double>> adjoints) const {
  for (std::size_t i = 0; i < result.size(); ++i) {
    if (result_adjoint[i] == 0) continue;
    const Arguments arguments = arguments_at(operands, i);
    for (std::size_t k = 0; k < adjoints.size(); ++k) {
      if (adjoints[k].empty()) continue;
      adjoints[k][adjoints[k].size() == 1 ? 0 : i] +=
          result_adjoint[i] * partial_(arguments, result[i], k);
    }
  }
}

Curve::Curve(const Definition& definition)
    : definition_(definition),
      tails_{tail_function(Tail::Lower), tail_function(Tail::Upper)},
      quantiles_{quantile_function(Tail::Lower), quantile_function(Tail::Upper)} {}

double Curve::log_tail(double x, Tail tail, double a, double b) const {
  if (x <= definition_.low) return tail == Tail::Lower ? -kInfinity : 0;
  if (x >= definition_.high) return tail == Tail::Lower ? 0 : -kInfinity;
  if (std::isnan(x) || !formula::is_positive(a) || !formula::is_positive(b)) return kNaN;
  return definition_.log_tail(x, tail, a, b);
}

Expr Curve::log_tail(const Expr& x, Tail tail, const Expr& a, const Expr& b) const {
  return tails_[tail == Tail::Upper]({x, a, b});
}

double Curve::quantile(double log_p, Tail tail, double a, double b) const {
  constexpr double kLogUnderflow = -690;
  if (!(log_p <= 0) || !formula::is_positive(a) || !formula::is_positive(b)) return kNaN;
  if (log_p > -formula::kLog2) {
    log_p = log(-expm1(log_p));
    tail = formula::other(tail);
  }
  const bool lower = tail == Tail::Lower;
  if (log_p == -kInfinity) return lower ? definition_.low : definition_.high;
  if (log_p > kLogUnderflow) {
    const double x = definition_.quantile(exp(log_p), tail, a, b);
    if (!std::isnan(x)) return x;
  }
  return bisect([&](double x) { return (log_tail(x, tail, a, b) >= log_p) == lower; },
                definition_.low, definition_.high);
}

Expr Curve::quantile(const Expr& log_p, Tail tail, const Expr& a, const Expr& b) const {
  return quantiles_[tail == Tail::Upper]({log_p, a, b});
}

double Curve::slope(Pointwise::Arguments at, double value, std::size_t argument, Tail tail) const {
  if (at[0] <= definition_.low || at[0] >= definition_.high) return 0;
  if (argument == 0) {
    return formula::mirrored(exp(definition_.log_density(at[0], at[1], at[2]) - value), tail);
  }
  // A tail changes with a large shape on the scale of the shape's square root.
  const double centre = at[argument];
  const double step = 1e-3 * minimum(centre, sqrt(centre));
  const auto shifted = [&](double steps) {
    at[argument] = centre + steps * step;
    return log_tail(at[0], tail, at[1], at[2]);
  };
  return (8 * (shifted(1) - shifted(-1)) - (shifted(2) - shifted(-2))) / (12 * step);
}

double Curve::shape_slope(double x, double a) const {
  const double value = log_tail(x, Tail::Lower, a);
  return -slope({x, a, 1}, value, 1, Tail::Lower) / slope({x, a, 1}, value, 0, Tail::Lower);
}

Pointwise Curve::tail_function(Tail tail) const {
  return {std::string(definition_.name) + " tail",
          [this, tail](const auto& at) { return log_tail(at[0], tail, at[1], at[2]); },
          [this, tail](const auto& at, double value, std::size_t argument) {
            return slope(at, value, argument, tail);
          }};
}

Pointwise Curve::quantile_function(Tail tail) const {
  return {std::string(definition_.name) + " quantile",
          [this, tail](const auto& at) { return quantile(at[0], tail, at[1], at[2]); },
          [this, tail](const auto& at, double x, std::size_t argument) {
            const Pointwise::Arguments root{x, at[1], at[2]};
            const double rise = argument == 0 ? 1 : -slope(root, at[0], argument, tail);
            return rise / slope(root, at[0], 0, tail);
          }};
}

}  // namespace worldfork
