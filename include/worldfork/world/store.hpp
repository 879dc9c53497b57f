// The state of one world: a radix tree of reference-counted pages, copied on write.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <typeinfo>
#include <utility>

namespace worldfork {

/// Where a `T` lies, in the store that made the handle and in its later forks.
template <class T>
struct Handle {
  std::size_t index;
};

/// Typed values. Copying a store forks it, in O(1). The first write to a shared value copies that
/// value and the page that lists it, with the pages above that one if there are more.
class Store {
 public:
  static constexpr std::size_t kSlotsPerPage = 16;
  /// Counts the live pages of a store and its forks.
  using Census = std::atomic<std::size_t>;

  Store() = default;
  /// `census` must outlive the store and its forks.
  explicit Store(Census& census) : census_(&census) {}

  std::size_t size() const { return size_; }

  template <class T>
  Handle<T> add(T initial) {
    append({std::make_shared<T>(std::move(initial)), &typeid(T)});
    return {size_ - 1};
  }

  /// Another slot with the value of `handle`, which the two share until one is written.
  template <class T>
  Handle<T> add_copy(Handle<T> handle) {
    append({read(handle.index, typeid(T)), &typeid(T)});
    return {size_ - 1};
  }

  /// Valid until the next write to this store.
  template <class T>
  const T& get(Handle<T> handle) const {
    return *static_cast<const T*>(read(handle.index, typeid(T)).get());
  }

  template <class T>
  void set(Handle<T> handle, std::type_identity_t<T> value) {
    write(handle.index, typeid(T)) = std::make_shared<T>(std::move(value));
  }

  /// Calls `change(T&)` on this store's own value, which is copied first only if it is shared.
  template <class T, class Change>
  void update(Handle<T> handle, Change&& change) {
    std::shared_ptr<void>& value = write(handle.index, typeid(T));
    if (value.use_count() > 1) value = std::make_shared<T>(*static_cast<const T*>(value.get()));
    // Holding the value makes this frame an owner, so a site in `change` cannot copy the reference.
    const std::shared_ptr<void> held = value;
    std::forward<Change>(change)(*static_cast<T*>(held.get()));
  }

 private:
  struct Page;
  /// A value, or with no type a page.
  struct Cell {
    std::shared_ptr<void> content;
    const std::type_info* type = nullptr;
  };

  const std::shared_ptr<void>& read(std::size_t index, const std::type_info& type) const;
  std::shared_ptr<void>& write(std::size_t index, const std::type_info& type);
  void append(Cell cell);
  /// Makes the pages that lead to `index` this store's own.
  Cell& own(std::size_t index);

  std::shared_ptr<void> root_;
  std::size_t size_ = 0;
  Census* census_ = nullptr;
};

}  // namespace worldfork
