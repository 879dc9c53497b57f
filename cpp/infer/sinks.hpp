#pragma once

#include <utility>
#include <vector>

#include "worldfork/trace/population.hpp"

namespace worldfork {

/// Room for the columns that a sink does not want.
class Wastebasket {
 public:
  std::span<double> room(std::size_t size) {
    if (buffers_.empty() || buffers_.back().size() < size) buffers_.emplace_back(2 * size);
    return std::span(buffers_.back()).first(size);
  }

 private:
  std::vector<std::vector<double>> buffers_;  // ever larger: a column must outlast the next
};

/// Passes on the sites of a selector.
class Sieve final : public Sink {
 public:
  Sieve(Selector sites, std::size_t lanes, Sink& next)
      : sites_(std::move(sites)), lanes_(lanes), next_(next) {}

  std::span<double> column(const Address& address, SiteKind kind, const Shape& shape,
                           DType dtype) override {
    return sites_(address, kind) ? next_.column(address, kind, shape, dtype)
                                 : waste_.room(lanes_ * shape.size());
  }
  void put(Lane lane, const Address& address, SiteKind kind, const Array& value) override {
    if (sites_(address, kind)) next_.put(lane, address, kind, value);
  }

 private:
  Selector sites_;
  std::size_t lanes_;
  Sink& next_;
  Wastebasket waste_;
};

}  // namespace worldfork
