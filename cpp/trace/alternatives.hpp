#pragma once

#include <cstddef>
#include <vector>

#include "worldfork/trace/site.hpp"

namespace worldfork {

/// The values that a concrete sample can take, in lexicographic order.
class Alternatives {
 public:
  /// An error names a site whose support is not finite. Listing stops once `size` passes `most`.
  Alternatives(const Site& site, std::size_t most);

  std::size_t size() const { return size_; }
  Array operator[](std::size_t index) const;

 private:
  void add_integers(const Site& site, const Support& support, std::size_t most);
  void add_counts(const Site& site, const Support& support, std::size_t most);

  Shape shape_;
  DType dtype_;
  std::size_t width_;                        // of an event
  std::vector<std::vector<double>> events_;  // each event's values, one after another
  std::size_t size_ = 1;
};

}  // namespace worldfork
