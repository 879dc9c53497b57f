// The values that lanes carry between stages.
#pragma once

#include <span>
#include <vector>

#include "graph/lanes/machine.hpp"
#include "graph/lanes/schedule.hpp"
#include "worldfork/trace/population.hpp"

namespace worldfork::lanes {

/// What code may assume of a value.
struct Known {
  Range range;
  bool shared = false;  ///< Whether every lane has the same.
  bool operator==(const Known&) const = default;
};

/// `select` moves nothing: it ends an epoch and notes the ancestors, and a value is brought up to
/// date when it is next read. The ancestors of successive epochs are composed with path
/// compression, so a value that waits for T selections is moved once, not T times.
class Columns {
 public:
  Columns(std::size_t slots, std::size_t lanes, std::size_t memory_limit,
          Executor* executor = nullptr);

  std::size_t lanes() const { return lanes_; }
  const Known& known(Slot slot) const { return columns_[slot].known; }
  /// Whether every lane has the same values.
  bool all_shared() const;

  /// Room for a new value of `size` elements.
  Target write(Slot slot, std::size_t size, const Known& known);
  Source read(Slot slot);
  /// For a job that is the last to need the value: an array is left where its ancestors had it.
  Source read_once(Slot slot);
  /// Some elements of a value. Like `temporary`, they last until `release`.
  Source read(Slot slot, std::span<const double> elements);
  Target temporary(std::size_t size);
  /// As `write`, of a value that stays in the caller's memory, and is never changed there.
  void borrow(Slot slot, std::size_t size, const Known& known, const double* values);
  /// Moves a value into `values`, before its slot is released; the old memory of `values` is
  /// reused. False if the value is still a borrowed one.
  bool extract(Slot slot, Buffer& values);
  void release(std::span<const Slot> slots);

  /// As `Population::select`.
  void select(std::span<const Lane> ancestors);
  /// An independent copy of some lanes.
  Columns copy(std::span<const Lane> lanes);

 private:
  using EpochId = std::uint32_t;
  struct Epoch {
    EpochId next = 0;
    std::size_t users = 0;   // columns, and the epochs whose `next` this is
    std::vector<Lane> rows;  // for each lane of `next`, its ancestor here
  };
  struct Column {
    Buffer values;
    std::size_t size = 0, stride = 0;
    Known known;
    EpochId epoch = 0;  // if it has a stride
    const double* borrowed = nullptr;

    const double* data() const { return borrowed != nullptr ? borrowed : values.data(); }
  };

  Buffer take(std::size_t size);
  void give_back(Buffer buffer);
  void leave(EpochId id);
  std::span<const Lane> rows_in(EpochId id);
  /// Brings `count` elements up to date in `to`; the `k`th is `element(k)`.
  template <class Element>
  void move_rows(const Column& column, std::size_t count, const Element& element, double* to);
  void account() const;

  const ArrayKernels* kernels_ = &lane_array_kernels();
  std::size_t lanes_, memory_limit_;
  Executor* executor_;
  std::vector<Column> columns_;
  std::vector<Buffer> temporaries_, spare_buffers_;
  std::vector<Epoch> epochs_{1};
  std::vector<EpochId> spare_epochs_, path_;
  EpochId now_ = 0;
  std::vector<Lane> composed_;
  std::size_t doubles_ = 0;  // in use
};

}  // namespace worldfork::lanes
