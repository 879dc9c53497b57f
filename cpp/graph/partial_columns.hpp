#pragma once

#include <vector>

#include "worldfork/trace/population.hpp"

namespace worldfork {

/// Takes the values of masked sites as whole columns, and gives a sink those that were reached.
class PartialColumns {
 public:
  struct Room {
    std::vector<double> values;  ///< As `Sink::column`.
    std::vector<double> reached;
  };

  /// The reference lasts until the next call, and the elements as long as this object.
  Room& add(const Site& site, const Shape& shape, DType dtype, std::size_t lanes) {
    forms_.push_back({&site, shape, dtype});
    return rooms_.emplace_back(
        Room{std::vector<double>(lanes * shape.size()), std::vector<double>(lanes)});
  }
  Room& add(const Site& site, std::size_t lanes) {
    return add(site, site.shape, site.value.dtype(), lanes);
  }

  void clear() {
    forms_.clear();
    rooms_.clear();
  }

  void deliver(Sink& sink) const {
    const std::size_t lanes = rooms_.empty() ? 0 : rooms_.front().reached.size();
    if (lanes == 0) return;
    // Listed first, since a branch on each would be mispredicted.
    std::vector<std::pair<Lane, std::uint32_t>> reached(lanes * forms_.size());
    std::size_t count = 0;
    for (Lane lane = 0; lane < lanes; ++lane) {
      for (std::uint32_t k = 0; k < forms_.size(); ++k) {
        reached[count] = {lane, k};
        count += rooms_[k].reached[lane] != 0 ? 1 : 0;
      }
    }
    for (const auto& [lane, k] : std::span(reached).first(count)) {
      const auto& [site, shape, dtype] = forms_[k];
      Array value = Array::uninitialised(shape, dtype);
      for (std::size_t e = 0; double& x : value.fill_span()) {
        x = rooms_[k].values[e++ * lanes + lane];
      }
      sink.put(lane, site->address, site->kind, value);
    }
  }

 private:
  struct Form {
    const Site* site;
    Shape shape;
    DType dtype;
  };

  std::vector<Form> forms_;
  std::vector<Room> rooms_;
};

}  // namespace worldfork
