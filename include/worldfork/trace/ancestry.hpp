#pragma once

#include <deque>
#include <span>
#include <unordered_map>
#include <vector>

#include "worldfork/trace/population.hpp"

namespace worldfork {

/// One site's values in one generation.
struct Column {
  Address address;
  SiteKind kind;
  Shape shape;
  DType dtype;
  bool dense;                  ///< Whether every row of the generation has the site.
  std::vector<Lane> rows;      ///< If not, the rows that do.
  std::vector<double> values;  ///< Dense: element by element, as `Sink::column`. Else row by row.

  /// How many rows have the site, out of the generation's `all`.
  std::size_t count(std::size_t all) const { return dense ? all : rows.size(); }
  Lane row(std::size_t k) const { return dense ? static_cast<Lane>(k) : rows[k]; }
  /// An element of the `k`th row that has the site.
  double at(std::size_t k, std::size_t element, std::size_t all) const {
    return values[dense ? element * all + k : k * shape.size() + element];
  }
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
  void select(std::span<const Lane> ancestors, Executor* executor = nullptr);
  /// From now on every `select` starts a generation, even if the last holds no value.
  void keep_empty_generations() { merges_ = false; }
  /// Prunes, and frees the memory that was held for further steps.
  void finish(Executor* executor = nullptr);

  std::size_t lanes() const { return generations_.back().rows; }
  const std::deque<Generation>& generations() const { return generations_; }
  std::size_t bytes() const { return bytes_; }

 private:
  Column& sparse_column(const Address& address, SiteKind kind, const Array& value);
  void grow(std::size_t bytes);
  void prune(Executor* executor);
  void keep_rows(Generation& generation, std::span<const Lane> rows, Executor* executor);

  std::deque<Generation> generations_;
  std::size_t memory_limit_;
  bool merges_ = true;
  std::size_t bytes_ = 0;
  std::size_t bytes_after_pruning_ = 0;
  std::size_t pruned_generations_ = 0;  // the oldest ones, in which every row has a child
  std::unordered_multimap<Address, std::size_t> sparse_columns_;  // of the last generation
  std::size_t recent_column_ = 0;
  // Full-size buffers from pruned generations: fresh ones would cost page faults at every step.
  std::vector<std::vector<double>> spare_values_;
  std::vector<std::vector<Lane>> spare_parents_;
};

}  // namespace worldfork
