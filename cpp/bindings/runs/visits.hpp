#pragma once

#include <array>
#include <cstdint>
#include <memory>

namespace worldfork::bindings {

/// Counts visits by a well-mixed key. A copy costs O(1): it is a digital search tree whose nodes
/// are shared until they are written.
class Visits {
 public:
  /// Adds a visit, and returns how many came before it.
  std::int64_t add(std::uint64_t key) { return count(key)++; }
  /// It may be changed until the next call or copy.
  std::int64_t& count(std::uint64_t key) {
    std::shared_ptr<Node>* link = &root_;
    for (std::uint64_t digits = key;; digits /= kBranches) {
      if (*link == nullptr) {
        *link = std::make_shared<Node>(Node{.key = key, .count = 0, .below = {}});
      } else if (link->use_count() > 1) {
        *link = std::make_shared<Node>(**link);
      }
      if ((*link)->key == key) return (*link)->count;
      link = &(*link)->below[digits % kBranches];
    }
  }
  void clear() { root_ = nullptr; }

 private:
  static constexpr std::uint64_t kBranches = 4;
  struct Node {
    std::uint64_t key;
    std::int64_t count;
    std::array<std::shared_ptr<Node>, kBranches> below;
  };

  std::shared_ptr<Node> root_;
};

}  // namespace worldfork::bindings
