#pragma once

#include <vector>

#include "bindings/convert.hpp"
#include "worldfork/trace/selector.hpp"

namespace worldfork::bindings {

/// A `Selector` itself, the sites of a name, or those of a list of names.
inline Selector to_selector(nb::handle where) {
  if (nb::isinstance<Selector>(where)) return nb::cast<Selector>(where);
  if (!nb::isinstance<nb::list>(where)) return Selector::name(to_address(where));
  std::vector<Address> names;
  for (const nb::handle name : where) names.push_back(to_address(name));
  return Selector::names(names);
}

}  // namespace worldfork::bindings
