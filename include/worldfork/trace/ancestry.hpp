#pragma once

#include <deque>
#include <span>
#include <vector>

#include "worldfork/trace/population.hpp"

namespace worldfork {

/// One site's values in one generation.
struct Column {
  Address address;
  SiteKind kind;
  Shape shape;
  DType dtype;
  bool dense;               ///< Whether every row of the generation has the site.
  std::vector<Lane> rows;   ///< If not, the rows that do, in increasing order.
  std::vector<double> values;  ///< Dense: element by element, as `Sink::column`. Else row by row.
};

/// What a population held between two selections.
struct Generation {
  std::size_t rows = 0;
  std::vector<Lane> parents;  ///< Each row's row in the generation before; empty for the first.
  std::vector<Column> columns;
};

/// The paths of a population, as a tree from which rows with no descendant are pruned (Jacob,
/// Murray and Rubenthaler 2015). T steps of N lanes take O(T + N log N) memory. The rows of the
/// last generation are the lanes.
class Ancestry final : public Sink {
 public:
  explicit Ancestry(std::size_t lanes, std::size_t memory_limit = Limits{}.memory);

  std::span<double> column(const Address& address, SiteKind kind, const Shape& shape,
                           DType dtype) override;
  void put(Lane lane, const Address& address, SiteKind kind, const Array& value) override;
  /// As `Population::select`. Prunes from time to time, at constant amortised cost a value.
  void select(std::span<const Lane> ancestors);
  void prune();

  std::size_t lanes() const { return generations_.back().rows; }
  const std::deque<Generation>& generations() const { return generations_; }
  std::size_t bytes() const;

 private:
  std::deque<Generation> generations_;
};

}  // namespace worldfork
