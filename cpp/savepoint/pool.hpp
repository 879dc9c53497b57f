#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "core/huge_pages.hpp"
#include "savepoint/switch.hpp"

namespace worldfork {

/// Memory for the small parts of many runs, for one thread at a time. It packs them into whole
/// cache lines and huge pages, since a large population otherwise waits on address translation.
class Pool {
 public:
  void* take(std::size_t bytes) {
    if (!serves(bytes)) return ::operator new(bytes);
    const std::size_t count = lines(bytes);
    if (Line* spare = spares_[count]) return std::exchange(spares_[count], spare->next);
    if (left_ < count) add_block();
    left_ -= count;
    return std::exchange(fresh_, fresh_ + count);
  }
  void give_back(void* memory, std::size_t bytes) noexcept {
    if (!serves(bytes)) return ::operator delete(memory);
    Line*& spares = spares_[lines(bytes)];
    spares = new (memory) Line{spares};
  }

 private:
  struct alignas(64) Line {
    Line* next;
  };
  static constexpr std::size_t kMostLines = 32;
  static constexpr std::size_t kDoublings = 12;

  static std::size_t lines(std::size_t bytes) { return (bytes + sizeof(Line) - 1) / sizeof(Line); }
  static bool serves(std::size_t bytes) {
    return !SanitizerStack::kActive && bytes > 0 && lines(bytes) <= kMostLines;
  }
  void add_block() {
    const std::size_t count = 2 * kMostLines << std::min(blocks_.size(), kDoublings);
    fresh_ = blocks_.emplace_back(std::make_unique_for_overwrite<Line[]>(count)).get();
    left_ = count;
    prefer_huge_pages(fresh_, count);
  }

  std::array<Line*, kMostLines + 1> spares_{};  // by size
  std::vector<std::unique_ptr<Line[]>> blocks_;
  Line* fresh_ = nullptr;
  std::size_t left_ = 0;
};

}  // namespace worldfork
