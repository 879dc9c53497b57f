#include "graph/lanes/columns.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/ranges.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::lanes {
namespace {

constexpr std::size_t kMostSpareBuffers = 32;

}  // namespace

Columns::Columns(std::size_t slots, std::size_t lanes, std::size_t memory_limit, Executor* executor)
    : lanes_(lanes), memory_limit_(memory_limit), executor_(executor), columns_(slots) {}

void Columns::account() const {
  check_memory(doubles_ + (epochs_.size() - 1) * lanes_ / 2, memory_limit_);
}

bool Columns::all_shared() const {
  return std::ranges::all_of(columns_, [](const Column& column) { return column.stride == 0; });
}

Buffer Columns::take(std::size_t size) {
  doubles_ += size;
  for (std::size_t i = spare_buffers_.size(); i-- > 0;) {
    if (spare_buffers_[i].size() != size) continue;
    Buffer buffer = std::move(spare_buffers_[i]);
    spare_buffers_.erase(spare_buffers_.begin() + static_cast<std::ptrdiff_t>(i));
    return buffer;
  }
  account();
  return Buffer(size);
}

void Columns::give_back(Buffer buffer) {
  if (buffer.data() == nullptr) return;
  doubles_ -= buffer.size();
  if (spare_buffers_.size() == kMostSpareBuffers) spare_buffers_.erase(spare_buffers_.begin());
  spare_buffers_.push_back(std::move(buffer));
}

Target Columns::write(Slot slot, std::size_t size, const Known& known) {
  const std::size_t stride = known.shared ? 0 : padded(lanes_);
  Column& column = columns_[slot];
  column.values = take(known.shared ? size : size * stride);
  column.size = size;
  column.stride = stride;
  column.known = known;
  column.epoch = now_;
  column.borrowed = nullptr;
  if (stride > 0) ++epochs_[now_].users;
  return {column.values.data(), stride};
}

Target Columns::temporary(std::size_t size) {
  return {temporaries_.emplace_back(take(size * padded(lanes_))).data(), padded(lanes_)};
}

void Columns::borrow(Slot slot, std::size_t size, const Known& known, const double* values) {
  columns_[slot] = {{}, size, known.shared ? 0 : padded(lanes_), known, now_, values};
  if (!known.shared) ++epochs_[now_].users;
}

bool Columns::extract(Slot slot, Buffer& values) {
  read(slot);
  if (columns_[slot].borrowed != nullptr) return false;
  Buffer& own = columns_[slot].values;
  if (values.size() != own.size()) values = Buffer(own.size());
  std::swap(own, values);
  return true;
}

void Columns::leave(EpochId id) {
  while (--epochs_[id].users == 0 && id != now_) {
    spare_epochs_.push_back(id);
    id = epochs_[id].next;
  }
}

void Columns::release(std::span<const Slot> slots) {
  for (Buffer& buffer : temporaries_) give_back(std::move(buffer));
  temporaries_.clear();
  for (const Slot slot : slots) {
    Column& column = columns_[slot];
    if (column.stride > 0) leave(column.epoch);
    give_back(std::move(column.values));
    column.size = column.stride = 0;
    column.borrowed = nullptr;
  }
}

/// Each lane's ancestor in a past epoch.
std::span<const Lane> Columns::rows_in(EpochId id) {
  path_.clear();
  for (EpochId at = id; epochs_[at].next != now_; at = epochs_[at].next) path_.push_back(at);
  for (std::size_t k = path_.size(); k-- > 0;) {
    Epoch& epoch = epochs_[path_[k]];
    const std::vector<Lane>& later = epochs_[epoch.next].rows;
    composed_.resize(lanes_);
    for_each_range(executor_, lanes_, [&](std::size_t first, std::size_t count) {
      for (std::size_t i = first; i < first + count; ++i) composed_[i] = epoch.rows[later[i]];
    });
    epoch.rows.swap(composed_);
    ++epochs_[now_].users;
    leave(std::exchange(epoch.next, now_));
  }
  return epochs_[id].rows;
}

template <class Element>
void Columns::move_rows(const Column& column, std::size_t count, const Element& element,
                        double* to) {
  const Lane* rows = column.epoch == now_ ? nullptr : rows_in(column.epoch).data();
  const std::size_t stride = padded(lanes_);
  const auto move = [&](std::size_t first, std::size_t lanes) {
    for (std::size_t k = 0; k < count; ++k) {
      const double* from = column.data() + element(k) * column.stride;
      double* row = to + k * stride;
      if (rows == nullptr) {
        std::copy_n(from + first, lanes, row + first);
      } else {
        kernels_->permute(row + first, from, rows + first, lanes);
      }
      if (first + lanes == lanes_) std::fill(row + lanes_, row + stride, row[first]);
    }
  };
  for_each_range(executor_, lanes_, move, count);
}

Source Columns::read(Slot slot) {
  Column& column = columns_[slot];
  if (column.stride > 0 && column.epoch != now_) {
    const std::size_t stride = padded(lanes_);
    Buffer moved = take(column.size * stride);
    move_rows(column, column.size, std::identity(), moved.data());
    give_back(std::exchange(column.values, std::move(moved)));
    column.stride = stride;
    column.borrowed = nullptr;
    ++epochs_[now_].users;
    leave(std::exchange(column.epoch, now_));
  }
  return {column.data(), column.stride};
}

Source Columns::read_once(Slot slot) {
  const Column& column = columns_[slot];
  if (column.size == 1 || column.stride == 0 || column.epoch == now_) return read(slot);
  return {column.data(), column.stride, rows_in(column.epoch).data()};
}

Source Columns::read(Slot slot, std::span<const double> elements) {
  const Column& column = columns_[slot];
  const std::size_t stride = column.stride > 0 ? padded(lanes_) : 0;
  double* to =
      temporaries_.emplace_back(take(elements.size() * std::max<std::size_t>(stride, 1))).data();
  const auto element = [&](std::size_t k) { return static_cast<std::size_t>(elements[k]); };
  if (stride > 0) move_rows(column, elements.size(), element, to);
  for (std::size_t k = 0; stride == 0 && k < elements.size(); ++k)
    to[k] = column.data()[element(k)];
  return {to, stride};
}

void Columns::select(std::span<const Lane> ancestors) {
  composed_.resize(ancestors.size());
  if (ancestors.empty()) fail(Cause::Option, "a population needs at least one lane");
  for_each_range(executor_, ancestors.size(), [&](std::size_t first, std::size_t count) {
    const Lane largest = kernels_->copy_rows(&composed_[first], &ancestors[first], count);
    if (largest >= lanes_) fail(Cause::Option, "there is no lane ", largest, " among ", lanes_);
  });
  lanes_ = ancestors.size();
  if (epochs_[now_].users == 0) return;

  if (spare_epochs_.empty()) {
    spare_epochs_.push_back(static_cast<EpochId>(epochs_.size()));
    epochs_.emplace_back();
    account();
  }
  epochs_[now_].rows.swap(composed_);
  now_ = epochs_[now_].next = spare_epochs_.back();
  spare_epochs_.pop_back();
  epochs_[now_].users = 1;

  // Most epochs now only link others: going round them frees them.
  if (epochs_.size() - spare_epochs_.size() <= 2 * columns_.size() + 2) return;
  for (const Column& column : columns_) {
    if (column.stride > 0) rows_in(column.epoch);
  }
}

Columns Columns::copy(std::span<const Lane> lanes) {
  Columns result(columns_.size(), lanes.size(), memory_limit_, executor_);
  for (Slot slot = 0; slot < columns_.size(); ++slot) {
    const std::size_t size = columns_[slot].size;
    if (columns_[slot].data() == nullptr) continue;
    const Source from = read(slot);
    const Target to = result.write(slot, size, known(slot));
    if (from.stride == 0) std::copy_n(from.data, size, to.data);
    for (std::size_t e = 0; e < size && from.stride > 0; ++e) {
      double* row = to.data + e * to.stride;
      kernels_->permute(row, from.data + e * from.stride, lanes.data(), lanes.size());
      std::fill(row + lanes.size(), row + to.stride, row[0]);
    }
  }
  return result;
}

}  // namespace worldfork::lanes
