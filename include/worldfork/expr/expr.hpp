#pragma once

#include <concepts>
#include <memory>
#include <span>

#include "worldfork/expr/array.hpp"
#include "worldfork/expr/op.hpp"
#include "worldfork/expr/scalar.hpp"
#include "worldfork/expr/tape.hpp"

namespace worldfork {

/// An array that is either concrete or a node on a tape. An operation on concrete operands is
/// evaluated at once, and any other is recorded, so one formula serves both engines. Operations
/// broadcast as in NumPy.
class Expr {
 public:
  Expr() = default;
  Expr(double value) : value_(value) {}
  template <std::integral Integer>
  Expr(Integer value)
      : value_(static_cast<double>(value), std::same_as<Integer, bool> ? DType::Bool : DType::Int) {
  }
  Expr(Array value) : value_(std::move(value)) {}
  Expr(std::shared_ptr<Tape> tape, NodeId node, const Shape& shape, DType dtype = DType::Real);
  /// A new input of `tape`.
  static Expr input(const std::shared_ptr<Tape>& tape, const Shape& shape, DType dtype);

  const Shape& shape() const { return value_.shape(); }
  std::size_t size() const { return value_.size(); }
  DType dtype() const { return value_.dtype(); }
  bool is_concrete() const { return tape_ == nullptr; }

  /// The concrete value. Asking a symbolic one abandons the recording.
  const Array& array() const {
    if (tape_) tape_->refuse("the model needs the concrete value of a latent");
    return value_;
  }
  double item() const { return array().item(); }
  explicit operator bool() const { return item() != 0; }

  const std::shared_ptr<Tape>& tape() const { return tape_; }
  /// Of a symbolic value.
  NodeId node() const { return node_; }
  /// Its node on `tape`; a concrete value becomes a constant there.
  NodeId node_on(Tape& tape) const;

  Expr reshaped(const Shape& shape) const;
  /// Relabels the dtype and changes no element.
  Expr as(DType dtype) const;
  /// Along the first axis. `index` may be an array, and symbolic.
  Expr operator[](const Expr& index) const;

 private:
  Array value_;  // only its shape and dtype when symbolic
  std::shared_ptr<Tape> tape_;
  NodeId node_ = 0;
};

/// Evaluates or records one operation whose operands already have the sizes that op.hpp asks for.
Expr apply(Op op, std::span<const Expr* const> operands, const Shape& shape, DType dtype,
           const Dims& dims = {});
/// Broadcasts the operands, then evaluates or records an elementwise operation.
Expr elementwise(Op op, std::span<const Expr* const> operands);
Expr call(std::shared_ptr<const Function> function, std::span<const Expr> operands,
          const Shape& shape);

#define WORLDFORK_UNARY(Name, function, result) Expr function(const Expr& x);
#define WORLDFORK_BINARY(Name, function, result) Expr function(const Expr& a, const Expr& b);
#define WORLDFORK_TERNARY(Name, function, result) \
  Expr function(const Expr& a, const Expr& b, const Expr& c);
WORLDFORK_UNARY_OPS(WORLDFORK_UNARY)
WORLDFORK_BINARY_OPS(WORLDFORK_BINARY)
WORLDFORK_TERNARY_OPS(WORLDFORK_TERNARY)
#undef WORLDFORK_UNARY
#undef WORLDFORK_BINARY
#undef WORLDFORK_TERNARY

inline Expr operator-(const Expr& x) { return negate(x); }
inline Expr operator!(const Expr& x) { return logical_not(x); }
inline Expr operator+(const Expr& a, const Expr& b) { return add(a, b); }
inline Expr operator-(const Expr& a, const Expr& b) { return subtract(a, b); }
inline Expr operator*(const Expr& a, const Expr& b) { return multiply(a, b); }
inline Expr operator/(const Expr& a, const Expr& b) { return divide(a, b); }
inline Expr operator<(const Expr& a, const Expr& b) { return less(a, b); }
inline Expr operator<=(const Expr& a, const Expr& b) { return less_equal(a, b); }
inline Expr operator>(const Expr& a, const Expr& b) { return less(b, a); }
inline Expr operator>=(const Expr& a, const Expr& b) { return less_equal(b, a); }
inline Expr operator==(const Expr& a, const Expr& b) { return equal(a, b); }
inline Expr operator!=(const Expr& a, const Expr& b) { return not_equal(a, b); }
inline Expr operator&&(const Expr& a, const Expr& b) { return logical_and(a, b); }
inline Expr operator||(const Expr& a, const Expr& b) { return logical_or(a, b); }
inline Expr& operator+=(Expr& a, const Expr& b) { return a = a + b; }
inline Expr& operator-=(Expr& a, const Expr& b) { return a = a - b; }
inline Expr& operator*=(Expr& a, const Expr& b) { return a = a * b; }
inline Expr& operator/=(Expr& a, const Expr& b) { return a = a / b; }

/// For messages: the value, or `<symbolic (shape)>`. It does not abandon a recording.
std::ostream& operator<<(std::ostream& out, const Expr& x);

}  // namespace worldfork
