#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <utility>

#include "core/huge_pages.hpp"

namespace worldfork::lanes {

/// Uninitialised doubles that begin on a cache line.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t size) : data_(new (kAlignment) double[size]), size_(size) {
    prefer_huge_pages(data(), size);
  }
  Buffer(Buffer&& other) noexcept
      : data_(std::move(other.data_)), size_(std::exchange(other.size_, 0)) {}
  Buffer& operator=(Buffer&& other) noexcept {
    data_ = std::move(other.data_);
    size_ = std::exchange(other.size_, 0);
    return *this;
  }

  double* data() const { return data_.get(); }
  std::size_t size() const { return size_; }
  /// Makes room for `size` doubles, and forgets the contents if it has to grow.
  double* reserve(std::size_t size) {
    if (size > size_) *this = Buffer(size);
    return data();
  }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Delete {
    void operator()(double* data) const { operator delete[](data, kAlignment); }
  };

  std::unique_ptr<double[], Delete> data_;
  std::size_t size_ = 0;
};

/// Throws the `Limit` error if `doubles` take more than `limit` bytes.
void check_memory(std::size_t doubles, std::size_t limit);

}  // namespace worldfork::lanes
