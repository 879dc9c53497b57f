#pragma once

#include <unordered_map>

#include "bindings/bindings.hpp"

namespace worldfork::bindings {

/// Compares what two runs hold. Objects are alike if one could be a fork's copy of the other:
/// equal, with the same aliases. Types that it does not know are alike only if they are one object.
class Likeness {
 public:
  /// Either may be null.
  bool operator()(nb::handle a, nb::handle b);

 private:
  bool contents(nb::handle a, nb::handle b);
  bool items(nb::handle a, nb::handle b);

  // The objects are held, so that their addresses are not used again.
  std::unordered_map<const PyObject*, nb::object> rights_, lefts_;
  int depth_ = 0;
};

}  // namespace worldfork::bindings
