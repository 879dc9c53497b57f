#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

namespace worldfork {

/// A list that only grows. A copy costs O(1) and shares the items so far.
template <class T>
class SharedList {
 public:
  bool empty() const { return last_ == nullptr; }
  const T& back() const { return last_->item; }
  /// A hint that it will soon be copied or dropped.
  void prefetch() const { __builtin_prefetch(last_.get()); }
  template <class... Members>
  void emplace_back(Members&&... members) {
    last_ = std::make_shared<Link>(std::move(last_), std::forward<Members>(members)...);
  }

  /// The newest item that satisfies `test`, or null.
  template <class Test>
  const T* find_last(Test test) const {
    for (const Link* link = last_.get(); link != nullptr; link = link->before.get()) {
      if (test(link->item)) return &link->item;
    }
    return nullptr;
  }

  /// Oldest first. The items live as long as any list that holds them.
  std::vector<const T*> items() const {
    std::vector<const T*> all;
    for (const Link* link = last_.get(); link != nullptr; link = link->before.get()) {
      all.push_back(&link->item);
    }
    std::reverse(all.begin(), all.end());
    return all;
  }

 private:
  struct Link {
    template <class... Members>
    explicit Link(std::shared_ptr<Link>&& rest, Members&&... members)
        : before(std::move(rest)), item(std::forward<Members>(members)...) {}
    ~Link() {  // in a loop, since recursion would overflow the stack on a long list
      while (before.use_count() == 1) before = std::shared_ptr<Link>(std::move(before->before));
    }
    std::shared_ptr<Link> before;
    T item;
  };

  std::shared_ptr<Link> last_;
};

}  // namespace worldfork
