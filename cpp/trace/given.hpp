// How a walker's first run gets its values.
#pragma once

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <vector>

#include "worldfork/core/error.hpp"
#include "worldfork/dist/transform.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/trace/density.hpp"

namespace worldfork {

/// The values that a chain's first run is to take.
class Given {
 public:
  explicit Given(const SiteValues& values) : values_(values), taken_(values.size()) {
    for (std::size_t i = 0; i < values.size(); ++i) by_name_[values[i].first] = i;
  }

  std::optional<Array> take(const Site& site) {
    std::size_t i = 0;
    if (const auto exact = by_name_.find(site.address); exact != by_name_.end()) i = exact->second;
    while (i < values_.size() && !site.address.belongs_to(values_[i].first)) ++i;
    if (i == values_.size()) return {};
    const auto& [name, value] = values_[i];
    const std::size_t size = site.shape.size();
    const std::size_t member = taken_[i]++;
    const Shape& shape = value.shape();
    const int axes = shape.rank() - site.shape.rank();
    if (shape == site.shape || shape.rank() == 0) return broadcast_to(value, site.shape).array();
    if (axes <= 0 || name == site.address || shape.slice(axes, shape.rank()) != site.shape ||
        (member + 1) * size > value.size()) {
      fail(Cause::Option, "the starting value of ", name, " has shape ", shape,
           ", which does not fit ", describe(site.address, site.location), " of shape ",
           site.shape);
    }
    return Array(value.elements().subspan(member * size, size), site.shape);
  }

  const Address* unused() const {
    const auto first = std::ranges::find(taken_, std::size_t{0});
    return first == taken_.end() ? nullptr : &values_[first - taken_.begin()].first;
  }

 private:
  const SiteValues& values_;
  std::vector<std::size_t> taken_;
  std::unordered_map<Address, std::size_t> by_name_;
};

/// For a site that cannot be drawn from: `constrain` of θ in (-2, 2).
inline Array interior_point(const Site& site, Rng& rng) {
  const Support support = site.law.support();
  const auto size = static_cast<std::int64_t>(unconstrained_size(support, site.shape));
  const Expr theta = 4.0 * Noise(rng, {size}).uniform() - 2.0;
  return constrain(support, theta, site.shape).value.array();
}

}  // namespace worldfork
