#include "graph/dependence.hpp"

#include <algorithm>
#include <unordered_map>

#include "worldfork/random/key.hpp"

namespace worldfork {
namespace {

/// Up to this many labels, equal sets are recognised however they were reached.
constexpr std::size_t kFewLabels = 8;

void make_set(std::vector<Dependence::Set>& members) {
  std::ranges::sort(members);
  members.erase(std::unique(members.begin(), members.end()), members.end());
  std::erase(members, 0);
}

}  // namespace

Dependence::Dependence(const Wiring& wiring, std::size_t labels,
                       const std::function<Set(Element)>& label)
    : wiring_(wiring), set_of_(wiring.slots()), starts_(labels + 2) {
  std::unordered_multimap<std::uint64_t, Set> known;
  std::vector<Set> flattened;
  const auto unite = [&](std::vector<Set>& members) -> Set {
    make_set(members);
    if (members.size() <= 1) return members.empty() ? 0 : members[0];
    flattened.clear();
    const bool small = members.size() <= kFewLabels && std::ranges::all_of(members, [&](Set set) {
                         const auto own =
                             set <= labels ? std::span<const Set>(&set, 1) : parts(set);
                         if (own.size() > kFewLabels || own.back() > labels) return false;
                         flattened.insert(flattened.end(), own.begin(), own.end());
                         return true;
                       });
    make_set(flattened);
    const std::vector<Set>& chosen = small && flattened.size() <= kFewLabels ? flattened : members;

    std::uint64_t hash = 0;
    for (const Set set : chosen) hash = random_bits<std::uint64_t>(hash, set);
    for (auto [same, end] = known.equal_range(hash); same != end; ++same) {
      if (std::ranges::equal(parts(same->second), chosen)) return same->second;
    }
    parts_.insert(parts_.end(), chosen.begin(), chosen.end());
    starts_.push_back(parts_.size());
    return known.emplace(hash, sets() - 1)->second;
  };

  WindowMemo<Set> tables;
  std::vector<Set> members, previous;
  Set last = 0;
  const auto note = [&](Element source) {
    const Set set = of(source);
    if (set != 0 && (members.empty() || members.back() != set)) members.push_back(set);
  };
  wiring.for_each_element([&](Element element) {
    const Op op = wiring.node(element.node).op;
    members.clear();
    if (op == Op::Input) members.push_back(label(element));
    if (op == Op::Gather) {
      const Set table = tables(wiring, element, [&] {
        wiring.for_each_entry(element, note);
        return unite(members);
      });
      members.assign(1, table);
    }
    wiring.for_each_source(element, note);
    if (members != previous) {
      previous = members;
      last = unite(members);
    }
    set_of_[wiring.slot(element)] = last;
  });
}

}  // namespace worldfork
