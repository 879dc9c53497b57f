#include "trace/worlds/collector.hpp"

#include <algorithm>
#include <utility>

namespace worldfork::worlds {

void Collector::add(Place& place, Lane lane, const Array& value) {
  const bool same = holds(place, value.dtype()) && batches_[place.batch].shape == value.shape();
  Batch& batch = same ? batches_[place.batch] : open(place, value.shape(), value.dtype());
  batch.lanes.push_back(lane);
  batch.values.insert(batch.values.end(), value.data(), value.data() + value.size());
  values_ += value.size();
}

Collector::Batch& Collector::open(Place& place, const Shape& shape, DType dtype) {
  if (used_ == batches_.size()) batches_.emplace_back();
  place.batch = static_cast<std::uint32_t>(used_);
  Batch& batch = batches_[used_++];
  batch.place = &place;
  batch.kind = place.kind;
  batch.dtype = dtype;
  batch.scalar = shape.rank() == 0;
  batch.shape = shape;
  batch.lanes.clear();
  batch.values.clear();
  return batch;
}

void Collector::sort_by_lane() {
  struct Item {
    Lane lane;
    const Batch* batch;
    const double* values;
  };
  const std::vector<Batch> old = std::exchange(batches_, {});
  std::vector<Item> items;
  for (const Batch& batch : std::span(old).first(std::exchange(used_, 0))) {
    for (std::size_t i = 0; i < batch.lanes.size(); ++i) {
      items.push_back({batch.lanes[i], &batch, batch.values.data() + i * batch.shape.size()});
    }
  }
  std::ranges::stable_sort(items, {}, &Item::lane);
  values_ = 0;
  for (const auto& [lane, batch, values] : items) {
    Place& place = *batch->place;
    const SiteKind kind = std::exchange(place.kind, batch->kind);
    add(place, lane, Array(std::span(values, batch->shape.size()), batch->shape, batch->dtype));
    place.kind = kind;
  }
}

void Collector::flush(Sink& sink, std::size_t lanes) {
  const std::size_t count = std::exchange(used_, 0);
  values_ = 0;
  for (const Batch& batch : std::span(batches_).first(count)) {
    const Address& address = batch.place->address;
    const std::size_t width = batch.shape.size();
    if (batch.lanes.size() == lanes) {
      const std::span<double> column = sink.column(address, batch.kind, batch.shape, batch.dtype);
      for (std::size_t e = 0; e < width; ++e) {
        for (std::size_t i = 0; i < lanes; ++i) column[e * lanes + i] = batch.values[i * width + e];
      }
      continue;
    }
    for (std::size_t i = 0; i < batch.lanes.size(); ++i) {
      const auto elements = std::span(batch.values).subspan(i * width, width);
      sink.put(batch.lanes[i], address, batch.kind, Array(elements, batch.shape, batch.dtype));
    }
  }
  batches_.resize(std::min<std::size_t>(batches_.size(), 16));
}

}  // namespace worldfork::worlds
