#pragma once

#include <memory>

#include "worldfork/expr/expr.hpp"
#include "worldfork/random/rng.hpp"

namespace worldfork {

/// `Rng`'s five kinds of noise, as arrays of one shape: drawn now from a generator, or recorded on
/// a tape to be drawn in each lane. Parameters broadcast to that shape.
class Noise {
 public:
  explicit Noise(Rng& rng, const Shape& shape = {}) : rng_(&rng), shape_(shape) {}
  explicit Noise(std::shared_ptr<Tape> tape, const Shape& shape = {})
      : tape_(std::move(tape)), shape_(shape) {}

  /// The same source, giving another shape.
  Noise shaped(const Shape& shape) const;
  const Shape& shape() const { return shape_; }
  /// Null when recording.
  Rng* rng() const { return rng_; }
  /// Null when drawing.
  const std::shared_ptr<Tape>& tape() const { return tape_; }

  Expr uniform() const;
  Expr normal() const;
  Expr gamma(const Expr& concentration) const;
  Expr poisson(const Expr& rate) const;
  Expr binomial(const Expr& trials, const Expr& p) const;
  /// Any of those, by its operation.
  Expr make(Op op, std::span<const Expr> parameters) const;

 private:
  Rng* rng_ = nullptr;
  std::shared_ptr<Tape> tape_;
  Shape shape_;
};

}  // namespace worldfork
