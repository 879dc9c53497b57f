// Special functions outside the table of operations. On `Expr` they record as differentiable calls.
#pragma once

#include <array>
#include <functional>
#include <string>

#include "worldfork/dist/law.hpp"

namespace worldfork {

/// An elementwise function of up to four numbers. It must outlive every tape that records it.
class Pointwise final : public Function {
 public:
  using Arguments = std::array<double, 4>;
  using Value = std::function<double(const Arguments&)>;
  using Partial = std::function<double(const Arguments&, double value, std::size_t argument)>;

  Pointwise(std::string name, Value value, Partial partial);

  Expr operator()(std::initializer_list<Expr> arguments) const;

  std::string_view name() const override { return name_; }
  void evaluate(Operands operands, std::span<double> result) const override;
  void pull_back(Operands operands, std::span<const double> result,
                 std::span<const double> result_adjoint,
                 std::span<const std::span<double>> adjoints) const override;

 private:
  std::string name_;
  Value value_;
  Partial partial_;
};

/// The tails of a standardised continuous law with up to two positive shapes, `a` and `b`.
/// Derivatives in the value are exact, and those in a shape are fourth-order differences.
class Curve {
 public:
  struct Definition {
    const char* name;
    double low;
    double high;
    double (*log_density)(double x, double a, double b);
    /// For `x` strictly between `low` and `high`.
    double (*log_tail)(double x, Tail tail, double a, double b);
    /// For a probability up to one half. Where it gives NaN, `log_tail` is searched.
    double (*quantile)(double p, Tail tail, double a, double b);
  };

  explicit Curve(const Definition& definition);
  Curve(const Curve&) = delete;
  Curve& operator=(const Curve&) = delete;

  double log_tail(double x, Tail tail, double a = 1, double b = 1) const;
  Expr log_tail(const Expr& x, Tail tail, const Expr& a = 1.0, const Expr& b = 1.0) const;
  double quantile(double log_p, Tail tail, double a = 1, double b = 1) const;
  Expr quantile(const Expr& log_p, Tail tail, const Expr& a = 1.0, const Expr& b = 1.0) const;
  /// How the quantile at `x` moves with `a`.
  double shape_slope(double x, double a) const;

 private:
  double slope(Pointwise::Arguments at, double value, std::size_t argument, Tail tail) const;
  Pointwise tail_function(Tail tail) const;
  Pointwise quantile_function(Tail tail) const;

  Definition definition_;
  std::array<Pointwise, 2> tails_;
  std::array<Pointwise, 2> quantiles_;
};

const Curve& normal_curve();
/// The regularised incomplete gamma function; `a` is the concentration.
const Curve& gamma_curve();
/// The regularised incomplete beta function.
const Curve& beta_curve();
/// Student's t; `a` is the degrees of freedom.
const Curve& student_curve();

}  // namespace worldfork
