#include "worldfork/trace/mentions.hpp"

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "worldfork/core/error.hpp"

namespace worldfork {

struct Mentions::Unseen {
  std::string option;
  std::unordered_map<Address, std::vector<Address>> by_family;
  std::mutex mutex;
  std::atomic<bool> all_seen = false;

  void saw(const Address& address) {
    if (all_seen) return;
    const std::lock_guard lock(mutex);
    const auto found = by_family.find(address.family());
    if (found == by_family.end()) return;
    std::erase_if(found->second, [&](const Address& name) { return address.belongs_to(name); });
    if (found->second.empty()) by_family.erase(found);
    all_seen = by_family.empty();
  }
};

Selector Mentions::track(const Selector& selector, std::string option) {
  if (selector.mentioned().empty()) return selector;
  const auto unseen = options_.emplace_back(std::make_shared<Unseen>());
  unseen->option = std::move(option);
  for (const Address& name : selector.mentioned()) unseen->by_family[name.family()].push_back(name);
  return Selector::where([selector, unseen](const Address& address, SiteKind kind) {
    unseen->saw(address);
    return selector(address, kind);
  });
}

Policy Mentions::track(Policy policy) {
  for (Rule& rule : policy.rules) rule.where = track(rule.where, "the policy");
  return policy;
}

void Mentions::check() const {
  for (const auto& unseen : options_) {
    if (unseen->by_family.empty()) continue;
    fail(Cause::Option, unseen->option, " names ", unseen->by_family.begin()->second.front(),
         ", but no run reached a site of that name to which it applies");
  }
}

}  // namespace worldfork
