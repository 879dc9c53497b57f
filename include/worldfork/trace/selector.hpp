#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "worldfork/core/address.hpp"

namespace worldfork {

/// A set of sites, by address and kind. The default one is empty.
class Selector {
 public:
  using Predicate = std::function<bool(const Address&, SiteKind)>;

  Selector() = default;
  static Selector all();
  static Selector none() { return {}; }
  /// The sites that belong to a name: `"x"` takes `"x"` and every `("x", t)`.
  static Selector name(Address name);
  static Selector names(const std::vector<Address>& names);
  /// Exactly these addresses.
  static Selector addresses(const std::vector<Address>& addresses);
  static Selector prefix(Address prefix);
  /// Whole paths; an empty entry matches any one component.
  static Selector pattern(const std::vector<std::optional<Part>>& parts);
  static Selector kind(SiteKind kind);
  static Selector where(Predicate predicate);

  bool operator()(const Address& address, SiteKind kind) const {
    return state_ != nullptr && state_->predicate(address, kind);
  }
  /// True only of `none()`; likewise `is_all`.
  bool is_none() const { return state_ == nullptr; }
  bool is_all() const;
  /// The names and addresses that it was built from, so that a misspelt one can be reported.
  std::span<const Address> mentioned() const;

  friend Selector operator|(const Selector& a, const Selector& b);
  friend Selector operator&(const Selector& a, const Selector& b);
  friend Selector operator~(const Selector& a);

 private:
  struct State {
    Predicate predicate;
    std::vector<Address> mentioned;
  };
  explicit Selector(Predicate predicate, std::vector<Address> mentioned = {});

  std::shared_ptr<const State> state_;
};

}  // namespace worldfork
