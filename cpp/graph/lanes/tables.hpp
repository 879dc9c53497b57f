#pragma once

#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "worldfork/expr/array.hpp"

namespace worldfork::lanes {

/// The tables of a plan. The steps of a loop mostly derive equal ones, which are then computed and
/// stored once.
class Tables {
 public:
  /// Makes `table` share the memory of an earlier one that is equal.
  void intern(Array& table);
  /// `compute()`, a table of `size` elements that depends only on `recipe` and `operands`. A large
  /// one is remembered.
  Array derive(std::size_t size, std::span<const std::int64_t> recipe, std::vector<Array> operands,
               const std::function<Array()>& compute);
  /// Whether so much is remembered that the steps evidently differ, and should do without.
  bool full() const;

 private:
  struct Derived {
    Array table;
    std::vector<Array> operands;  // so that no other array takes their addresses
  };

  std::unordered_map<std::size_t, Array> by_hash_;
  std::unordered_map<std::string, Derived> derived_;
  std::size_t derived_elements_ = 0;
};

}  // namespace worldfork::lanes
