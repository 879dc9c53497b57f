// Large state that forks for nothing: an array on copy-on-write pages.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "worldfork/world/store.hpp"

namespace worldfork {

/// Bytes on pages. A copy costs O(1), and the first write to a shared page copies that page alone.
/// Each copy may be used on a thread of its own. A range outside the bytes is an error.
class Pages {
 public:
  static constexpr std::size_t kPageBytes = 4096;

  /// `size` zeros, which share one page until they are written.
  explicit Pages(std::size_t size = 0);
  Pages(const Pages&) = default;
  Pages& operator=(const Pages& other);
  ~Pages() = default;

  std::size_t size() const { return size_; }
  void read(std::size_t offset, std::span<std::byte> into) const;
  /// A page that already holds these bytes stays shared.
  void write(std::size_t offset, std::span<const std::byte> from);
  /// The pages of data that these bytes and all their copies hold, each counted once.
  std::size_t live_pages() const { return *census_; }

 private:
  void check(std::size_t offset, std::size_t count) const;

  std::shared_ptr<Store::Census> census_;  // first, so that it outlives the pages
  Store pages_;
  std::size_t size_;
};

/// `Pages` of `T`s. Keep it in a slot, and change it in `update`.
template <class T>
  requires std::is_trivially_copyable_v<T>
class PagedArray {
 public:
  /// `size` elements whose bytes are zero.
  explicit PagedArray(std::size_t size = 0) : pages_(size * sizeof(T)) {}
  explicit PagedArray(std::span<const T> values) : PagedArray(values.size()) { write(0, values); }

  std::size_t size() const { return pages_.size() / sizeof(T); }
  T operator[](std::size_t index) const {
    T value{};
    read(index, {&value, 1});
    return value;
  }
  void set(std::size_t index, const T& value) { write(index, {&value, 1}); }
  /// Ranges cost one look-up a page, where `[]` and `set` cost one an element.
  void read(std::size_t first, std::span<T> into) const {
    pages_.read(first * sizeof(T), std::as_writable_bytes(into));
  }
  void write(std::size_t first, std::span<const T> from) {
    pages_.write(first * sizeof(T), std::as_bytes(from));
  }
  std::vector<T> to_vector() const {
    std::vector<T> all(size());
    read(0, all);
    return all;
  }
  std::size_t live_pages() const { return pages_.live_pages(); }

 private:
  Pages pages_;
};

}  // namespace worldfork
