// A C++ model's handles on its world. They are trivially destructible, so holding one never stops a
// fork from copying the stack.
#pragma once

#include <cstdint>
#include <limits>
#include <utility>

#include "worldfork/trace/program.hpp"

namespace worldfork {

/// A value in the run's world. After a fork the same handle names each world's own value.
template <class T>
class Slot {
 public:
  Slot(Runtime& runtime, Handle<T> handle) : runtime_(&runtime), handle_(handle) {}

  T get() const { return runtime_->store().get(handle_); }
  /// What `read(const T&)` returns, by value: a part of a large value, without copying the rest.
  template <class Read>
  auto get(Read&& read) const {
    const Store held = runtime_->store();
    return std::forward<Read>(read)(held.get(handle_));
  }
  void set(T value) const { runtime_->writable_store().set(handle_, std::move(value)); }
  /// Calls `change(T&)`. The value is copied first only if another world shares it.
  template <class Change>
  void update(Change&& change) const {
    runtime_->writable_store().update(handle_, std::forward<Change>(change));
  }

  /// For reading it from a savepoint's store.
  Handle<T> handle() const { return handle_; }

 private:
  Runtime* runtime_;
  Handle<T> handle_;
};

/// The run's own random stream, as a UniformRandomBitGenerator. Each fork gets another stream.
class Generator {
 public:
  using result_type = std::uint64_t;

  explicit Generator(Runtime& runtime) : runtime_(&runtime) {}

  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return std::numeric_limits<result_type>::max(); }
  result_type operator()() const { return runtime_->random_word(); }

 private:
  Runtime* runtime_;
};

}  // namespace worldfork
