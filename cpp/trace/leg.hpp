#pragma once

#include "worldfork/trace/population.hpp"

namespace worldfork {

/// The runs of a live model, from one wait for data to the next. The calls are as for `Population`,
/// with no subset.
class Leg {
 public:
  virtual ~Leg() = default;
  virtual bool advance(const Step& step) = 0;
  virtual void select(std::span<const Lane> ancestors) = 0;
  virtual std::string last_zero_weight() = 0;
  /// Whether every run waits for data, has finished or has no weight.
  virtual bool ended() const = 0;
  /// How many observed events it skipped.
  virtual std::size_t missing() const = 0;
};

}  // namespace worldfork
