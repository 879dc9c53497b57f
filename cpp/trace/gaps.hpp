// Missing observations, and the NaN of a failed computation, which is not one.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "worldfork/trace/site.hpp"

namespace worldfork {

/// Whether `value` holds the NaN that the processor gives for 0/0, log(-1) and the like. That has
/// its sign bit set, unlike one that was written in a program or read from text.
inline bool has_computed_nan(const Expr& value) {
  return value.is_concrete() && std::ranges::any_of(value.array().elements(), [](double x) {
           return std::isnan(x) && std::signbit(x);
         });
}

/// The mask with which `observe_site` takes every NaN of `data` for missing.
inline std::optional<Expr> as_given(const Expr& data) {
  return has_computed_nan(data) ? std::optional<Expr>(true) : std::nullopt;
}

/// How many events of a site are missing, in whole or in part.
std::size_t incomplete_events(const Site& site);

}  // namespace worldfork
