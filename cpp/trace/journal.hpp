#pragma once

#include <vector>

#include "worldfork/trace/ancestry.hpp"

namespace worldfork {

/// Gives `sink` a column of a generation that has a row for each of its lanes.
void deliver(const Column& column, Sink& sink);

/// What a population reported and how it was selected, in order and unpruned, to be passed on later
/// or thrown away.
class Journal final : public Sink {
 public:
  explicit Journal(std::size_t lanes) : generations{{.rows = lanes}}, lanes_(lanes) {}

  std::span<double> column(const Address& address, SiteKind kind, const Shape& shape,
                           DType dtype) override;
  void put(Lane lane, const Address& address, SiteKind kind, const Array& value) override;
  /// Until it is given parents, each lane goes on as it is.
  void begin_generation() { generations.push_back({.rows = generations.back().rows}); }
  /// Forgets everything, and keeps the memory of the columns.
  void restart();

  std::vector<Generation> generations;

 private:
  std::size_t lanes_;
  std::vector<std::vector<double>> spares_;
};

}  // namespace worldfork
