// The part of a formula that some of its elements need, as a small formula of its own.
#pragma once

#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "graph/density/passes.hpp"
#include "graph/routine.hpp"
#include "graph/wiring.hpp"

namespace worldfork::moves {

using flat::Indices;
using Elements = std::vector<Element>;

/// Some elements of a tape with one input, and all that they are computed from. It takes time and
/// memory in proportion to those alone.
class Cone {
 public:
  struct Part {
    NodeId node;
    Indices positions;  ///< Increasing.
    std::size_t first_slot;
  };

  Cone(const Wiring& wiring, std::span<const Element> wanted);

  const Wiring& wiring() const { return wiring_; }
  /// Operands first. Constants have none.
  std::span<const Part> parts() const { return parts_; }
  std::size_t part_of(NodeId node) const { return part_of_.at(node); }
  /// The positions of the input that it reads.
  std::span<const std::uint32_t> places() const;
  /// An element's place in its part, and in a numbering of all the parts.
  std::uint32_t rank(const Part& part, std::uint32_t position) const;
  std::size_t slot(Element element) const {
    const Part& part = parts_[part_of(element.node)];
    return part.first_slot + rank(part, element.position);
  }
  std::size_t slots() const { return slots_; }
  /// Roughly how many numbers an evaluation reads.
  std::size_t work() const { return work_; }

 private:
  const Wiring& wiring_;
  std::vector<Part> parts_;
  std::unordered_map<NodeId, std::size_t> part_of_;
  std::size_t slots_ = 0;
  std::size_t work_ = 0;
};

/// A cone's operations, recorded again as operations on arrays.
class Slice {
 public:
  /// `row` has the value at each of the cone's places. By default it is the input of a new tape.
  explicit Slice(const Cone& cone);
  Slice(const Cone& cone, Expr row);

  const Cone& cone() const { return cone_; }
  const Expr& row() const { return row_; }
  /// Elements of the cone, or constants, as one vector.
  Expr operator()(std::span<const Element> elements) const;

 private:
  /// The same, but a single number if they all are one element.
  Expr collect(std::span<const Element> elements) const;
  Expr record(const Cone::Part& part) const;
  Expr record_lookup(const Cone::Part& part) const;

  const Cone& cone_;
  Expr row_;
  std::vector<Expr> values_;  // by part
};

/// A compiled formula whose input is a few places of a longer vector.
class Extract {
 public:
  Extract(const joint::Formula& formula, std::span<const std::uint32_t> places);
  /// The outputs of a formula whose input is all of that vector.
  static Extract of(const joint::Formula& whole);

  void load(std::span<const double> state) {
    for (std::size_t i = 0; i < places_.size(); ++i) row_[i] = state[places_[i]];
  }
  std::span<double> row() { return row_; }
  std::span<const std::uint32_t> places() const { return places_; }
  void evaluate() { routine_.evaluate(row_.data(), 1); }
  const double* output(std::size_t index) const { return routine_.output(index); }
  double cost() const { return routine_.cost(); }

 private:
  Routine routine_;
  Indices places_;
  std::vector<double> row_;
};

/// The same outputs over the input's needed places alone, which it also returns.
std::pair<joint::Formula, Indices> narrowed(const joint::Formula& whole);

}  // namespace worldfork::moves
