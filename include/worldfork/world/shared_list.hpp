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
  void push_back(T item) { last_ = std::make_shared<Link>(std::move(item), std::move(last_)); }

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
    Link(T&& newest, std::shared_ptr<Link>&& rest)
        : item(std::move(newest)), before(std::move(rest)) {}
    ~Link() {  // in a loop, since recursion would overflow the stack on a long list
      while (before.use_count() == 1) before = std::shared_ptr<Link>(std::move(before->before));
    }
    T item;
    std::shared_ptr<Link> before;
  };

  std::shared_ptr<Link> last_;
};

}  // namespace worldfork
