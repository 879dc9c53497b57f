#pragma once

#include <unordered_map>

#include "worldfork/infer/draws.hpp"

namespace worldfork::prediction {

/// The values of each site, with runs first and NaN where a run lacks an entry.
using Table = std::unordered_map<Address, Array>;

Table table_of(const Draws& draws);
/// Of one run's values.
inline Shape row_shape(const Array& values) {
  return values.shape().slice(1, values.shape().rank());
}
/// `values` with each row in `shape`, of the same rank: cut, or filled up with NaN.
Array resized(const Array& values, const Shape& shape);

}  // namespace worldfork::prediction
