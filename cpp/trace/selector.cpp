#include "worldfork/trace/selector.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace worldfork {
namespace {

std::vector<Address> joined(std::span<const Address> a, std::span<const Address> b) {
  std::vector<Address> result(a.begin(), a.end());
  result.insert(result.end(), b.begin(), b.end());
  return result;
}

}  // namespace

Selector::Selector(Predicate predicate, std::vector<Address> mentioned)
    : state_(std::make_shared<const State>(State{std::move(predicate), std::move(mentioned)})) {}

Selector Selector::all() {
  static const Selector everything([](const Address&, SiteKind) { return true; });
  return everything;
}

bool Selector::is_all() const { return state_ == all().state_; }

std::span<const Address> Selector::mentioned() const {
  return state_ ? std::span<const Address>(state_->mentioned) : std::span<const Address>();
}

Selector Selector::name(Address name) {
  std::vector<Address> mentioned{name};
  return Selector([name = std::move(name)](const Address& address,
                                           SiteKind) { return address.belongs_to(name); },
                  std::move(mentioned));
}

Selector Selector::names(const std::vector<Address>& names) {
  if (names.empty()) return none();
  constexpr std::size_t kFewNames = 8;  // quicker to try than to look up
  if (names.size() <= kFewNames) {
    return Selector(
        [names](const Address& address, SiteKind) {
          return std::ranges::any_of(names,
                                     [&](const Address& name) { return address.belongs_to(name); });
        },
        names);
  }
  std::unordered_map<Address, std::vector<Address>> by_family;
  for (const Address& name : names) by_family[name.family()].push_back(name);
  return Selector(
      [by_family = std::move(by_family)](const Address& address, SiteKind) {
        const auto found = by_family.find(address.family());
        const auto holds = [&](const Address& name) { return address.belongs_to(name); };
        return found != by_family.end() && std::ranges::any_of(found->second, holds);
      },
      names);
}

Selector Selector::addresses(const std::vector<Address>& addresses) {
  return Selector([set = std::unordered_set<Address>(addresses.begin(), addresses.end())](
                      const Address& address, SiteKind) { return set.contains(address); },
                  addresses);
}

Selector Selector::prefix(Address prefix) {
  return Selector([prefix = std::move(prefix)](const Address& address, SiteKind) {
    return address.starts_with(prefix);
  });
}

Selector Selector::pattern(const std::vector<std::optional<Part>>& parts) {
  std::vector<Address> owned;  // one part each, or none for a wildcard
  owned.reserve(parts.size());
  for (const auto& part : parts) owned.push_back(part ? Address(*part) : Address());
  return Selector([owned = std::move(owned)](const Address& address, SiteKind) {
    return std::ranges::equal(owned, address.parts(), [](const Address& wanted, const Part& part) {
      return wanted.empty() || wanted == Address(part);
    });
  });
}

Selector Selector::kind(SiteKind kind) {
  return Selector([kind](const Address&, SiteKind given) { return given == kind; });
}

Selector Selector::where(Predicate predicate) { return Selector(std::move(predicate)); }

Selector operator|(const Selector& a, const Selector& b) {
  if (a.is_none() || b.is_none()) return a.is_none() ? b : a;
  return Selector([a, b](const Address& address,
                         SiteKind kind) { return a(address, kind) || b(address, kind); },
                  joined(a.mentioned(), b.mentioned()));
}

Selector operator&(const Selector& a, const Selector& b) {
  return Selector([a, b](const Address& address,
                         SiteKind kind) { return a(address, kind) && b(address, kind); },
                  joined(a.mentioned(), b.mentioned()));
}

Selector operator~(const Selector& a) {
  return Selector([a](const Address& address, SiteKind kind) { return !a(address, kind); },
                  joined(a.mentioned(), {}));
}

}  // namespace worldfork
