#pragma once

#include <vector>

#include "trace/worlds/landmarks.hpp"
#include "worldfork/trace/population.hpp"

namespace worldfork::worlds {

/// Gathers the watched values of one step by site, so that a sink gets whole columns.
class Collector {
 public:
  void add(Place& place, Lane lane, double value, DType dtype) {
    Batch& batch = holds(place, dtype) && batches_[place.batch].scalar ? batches_[place.batch]
                                                                       : open(place, {}, dtype);
    batch.lanes.push_back(lane);
    batch.values.push_back(value);
    ++values_;
  }
  void add(Place& place, Lane lane, const Array& value);
  std::size_t bytes() const { return values_ * (sizeof(double) + sizeof(Lane)); }

  /// Puts the values in the order that they would have if each lane had run in one go.
  void sort_by_lane();
  /// Hands everything over, for a population of `lanes`.
  void flush(Sink& sink, std::size_t lanes);

 private:
  struct Batch {
    Place* place = nullptr;
    SiteKind kind = SiteKind::Sample;
    DType dtype = DType::Real;
    bool scalar = true;
    Shape shape;
    std::vector<Lane> lanes;
    std::vector<double> values;  // lane by lane
  };

  bool holds(const Place& place, DType dtype) const {
    if (place.batch >= used_) return false;
    const Batch& batch = batches_[place.batch];
    return batch.place == &place && batch.kind == place.kind && batch.dtype == dtype;
  }
  Batch& open(Place& place, const Shape& shape, DType dtype);

  std::vector<Batch> batches_;  // those after the first `used_` only keep their memory
  std::size_t used_ = 0;
  std::size_t values_ = 0;
};

}  // namespace worldfork::worlds
