// Which inputs each element of a tape depends on.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "graph/wiring.hpp"

namespace worldfork {

/// Elements with the same dependencies share a set. A set is empty, a single label, or the union of
/// earlier sets, so that all of them together take memory linear in the tape.
class Dependence {
 public:
  /// 0 is the empty set, and 1 up to the number of labels hold one label each.
  using Set = std::uint32_t;

  /// `label` gives the set of each element of an input.
  Dependence(const Wiring& wiring, std::size_t labels, const std::function<Set(Element)>& label);

  std::size_t sets() const { return starts_.size() - 1; }
  Set of(Element element) const {
    return wiring_.is_constant(element) ? 0 : set_of_[wiring_.slot(element)];
  }
  /// The sets that this one is the union of.
  std::span<const Set> parts(Set set) const {
    return std::span(parts_).subspan(starts_[set], starts_[set + 1] - starts_[set]);
  }

 private:
  const Wiring& wiring_;
  std::vector<Set> set_of_;
  std::vector<std::size_t> starts_;
  std::vector<Set> parts_;
};

/// Searches a graph of sets again and again, in time proportional to what each search finds.
class SetSearch {
 public:
  using Set = Dependence::Set;

  /// Each set that `next` leads to from `from`, those included. It lasts until the next search.
  std::span<const Set> operator()(std::size_t sets, std::span<const Set> from, const auto& next) {
    seen_.resize(sets);
    found_.clear();
    const auto reach = [this](std::span<const Set> more) {
      for (const Set set : more) {
        if (!seen_[set]) found_.push_back(set);
        seen_[set] = true;
      }
    };
    reach(from);
    for (std::size_t done = 0; done < found_.size();) reach(next(found_[done++]));
    for (const Set set : found_) seen_[set] = false;
    return found_;
  }

 private:
  std::vector<bool> seen_;
  std::vector<Set> found_;
};

}  // namespace worldfork
