#pragma once

#include <functional>
#include <iosfwd>
#include <memory>
#include <string_view>
#include <vector>

#include "worldfork/expr/expr.hpp"
#include "worldfork/expr/noise.hpp"

namespace worldfork {

/// The values that a distribution can take.
struct Support {
  enum class Kind {
    Real,               ///< Each element between `low` and `high`.
    Integer,            ///< Each element a whole number from `low` to `high`.
    Point,              ///< `low` alone.
    Simplex,            ///< The last axis is non-negative and sums to one.
    Ordered,            ///< The last axis increases, between `low` and `high`.
    Counts,             ///< The last axis holds whole numbers that sum to `high`.
    CorrelationFactor,  ///< The lower Cholesky factor of a correlation matrix.
    PositiveDefinite,
    Mixed,  ///< As `Real`, but some single values have positive probability.
  };
  Kind kind = Kind::Real;
  Expr low = -kInfinity;
  Expr high = kInfinity;
};

/// The probability of at most a value, or of more than it.
enum class Tail : bool { Lower, Upper };

class Family;

/// A distribution of any family, with concrete or symbolic parameters. Its methods evaluate or
/// record accordingly. The default one is empty.
class Law {
 public:
  Law() = default;
  /// `parts` are the distributions inside a composite one, such as a mixture's components.
  Law(std::shared_ptr<const Family> family, std::vector<Expr> parameters,
      std::vector<Law> parts = {});

  explicit operator bool() const { return family_ != nullptr; }
  /// Laws of one family share this object.
  const std::shared_ptr<const Family>& family() const { return family_; }
  std::string_view name() const;
  const std::vector<Expr>& parameters() const { return parameters_; }
  const std::vector<Law>& parts() const { return parts_; }
  /// The same law with `change` applied to each parameter, those of its parts included.
  Law map(const std::function<Expr(const Expr&)>& change) const;

  /// Whether no parameter is symbolic, those of its parts included.
  bool is_concrete() const;

  /// The shape over which the parameters broadcast, and that of one indivisible value.
  Shape batch_shape() const;
  Shape event_shape() const;
  DType dtype() const;
  Support support() const;
  /// False for `Flat`, which has a density but no draws.
  bool is_proper() const;
  /// The proposal of a site that names none; usually empty.
  Law guide() const;
  /// Lets a law whose events have no length yet, such as `Ordered`, take the last axis of `batch`.
  void take_length(Shape& batch);
  /// The same law, whose `log_prob` integrates over the NaN entries of an event; usually empty.
  Law marginal() const;

  /// Whether the parameters are valid, broadcastable to the batch shape.
  Expr valid() const;
  /// What `valid` asks, in words: "scale must be positive and finite".
  std::string_view requirement() const;
  /// One term for each event of `value`, -inf outside the support. It assumes `valid`.
  Expr log_prob(const Expr& value) const;
  /// A value of shape `noise.shape() + event_shape()`. It assumes `valid`.
  Expr draw(const Noise& noise) const;

  // Each of these is an `Unsupported` error where the family does not define it.
  Expr cdf(const Expr& value) const;
  Expr quantile(const Expr& probability) const;
  Expr mean() const;
  Expr variance() const;
  /// The logarithm of a tail's probability, accurate where the probability would underflow.
  Expr log_tail(const Expr& value, Tail tail) const;
  /// The inverse of `log_tail`.
  Expr tail_quantile(const Expr& log_probability, Tail tail) const;

 private:
  std::shared_ptr<const Family> family_;
  std::vector<Expr> parameters_;
  std::vector<Law> parts_;
};

/// For messages: `Normal(loc=0, scale=-1)`.
std::ostream& operator<<(std::ostream& out, const Law& law);

}  // namespace worldfork
