#pragma once

#include <any>
#include <memory>
#include <vector>

#include "trace/worlds/engine.hpp"
#include "trace/worlds/path.hpp"

namespace worldfork::worlds {

/// The watched values and the results of some paths. Neighbours with the same sites share a layout.
class Logbook {
 public:
  void add(const Path& path) {
    Draw draw{.layout = draws_.empty() ? nullptr : draws_.back().layout,
              .result = path.end.run->world.result};
    scratch_.clear();
    for (const Visit& visit : path.visits) {
      if (!visit.place->watched) continue;
      scratch_.push_back({visit.place, visit.value.shape(), visit.value.dtype()});
      const auto elements = visit.value.elements();
      draw.values.insert(draw.values.end(), elements.begin(), elements.end());
    }
    if (draw.layout == nullptr || *draw.layout != scratch_) {
      draw.layout = std::make_shared<const Layout>(scratch_);
      bytes_ += scratch_.size() * sizeof(Slot);
    }
    draw.values.shrink_to_fit();
    bytes_ += sizeof(Draw) + draw.values.size() * sizeof(double);
    draws_.push_back(std::move(draw));
  }
  std::size_t bytes() const { return bytes_; }

  /// Moves the first `count` draws to the collector of `engine`, in the lanes after those that
  /// `returns` has.
  void hand_over(std::size_t count, Engine& engine, Returns& returns) {
    std::vector<Place*> twins;
    for (Draw& draw : std::span(draws_).first(count)) {
      const auto lane = static_cast<Lane>(returns.objects.size());
      std::span<const double> values = draw.values;
      for (const Slot& slot : *draw.layout) {
        if (slot.place->number >= twins.size()) twins.resize(slot.place->number + 1);
        Place*& twin = twins[slot.place->number];
        if (twin == nullptr) twin = &engine.place(slot.place->address, slot.place->kind);
        engine.collector().add(*twin, lane,
                               Array(values.first(slot.shape.size()), slot.shape, slot.dtype));
        values = values.subspan(slot.shape.size());
      }
      returns.objects.push_back(std::move(draw.result));
      draw = {};
    }
  }

 private:
  struct Slot {
    const Place* place;
    Shape shape;
    DType dtype;
    bool operator==(const Slot&) const = default;
  };
  using Layout = std::vector<Slot>;
  struct Draw {
    std::shared_ptr<const Layout> layout;
    std::vector<double> values;
    std::any result;
  };

  std::vector<Draw> draws_;
  Layout scratch_;
  std::size_t bytes_ = 0;
};

}  // namespace worldfork::worlds
