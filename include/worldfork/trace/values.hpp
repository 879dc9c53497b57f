#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "worldfork/trace/site.hpp"

namespace worldfork {

/// Values for sites, which note whether they were taken. A name is an address, or a family with its
/// integers as the leading axes of the value: entry `t` of `"x"` is for `("x", t)`. NaN is missing.
class Values {
 public:
  Values() = default;
  Values(std::initializer_list<std::pair<Address, Expr>> values);

  /// Replaces any value of that name.
  void set(const Address& name, Expr value);
  /// The value for the site at `address`, whose shape is `shape`: of that shape, or one number for
  /// all its entries. Nothing if there is none. A value of another shape is an error.
  std::optional<Expr> take(const Address& address, const Shape& shape, const Location& location);
  /// Says which value no site has taken, for a message. Empty if each was taken or is missing.
  std::string untaken() const;

 private:
  struct Item {
    Address name;
    Expr value;
    std::vector<bool> open;  // the elements that have yet to be taken
    bool matched = false;
    std::string misfit;  // why a member of the family got nothing
  };

  std::optional<Expr> take_member(Item& item, const Address& address, const Shape& shape);
  void close(Item& item, std::size_t first, std::size_t count);

  std::vector<Item> items_;
  std::unordered_map<Address, std::size_t> positions_;
  std::size_t open_ = 0;  // such elements, and names that nothing has matched
};

/// How many elements of `value` are known to be missing.
std::size_t count_missing(const Expr& value);

}  // namespace worldfork
