// The older items of lists that a model appends to. They are moved out of the list at a fork, so
// that worlds share them, and moved back when the model asks for more than the newest. Only a list
// that one variable alone holds is split, and worldfork._frames.histories rewrites each use of that
// variable.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "bindings/frames/copier.hpp"
#include "worldfork/world/shared_list.hpp"

namespace worldfork::bindings {

class Histories {
 public:
  /// Moves all but the newest items out of `list`, unless it is no list or has other holders.
  void split(nb::handle list, CopyRules& rules);
  /// Those of the lists that `copier` has copied.
  Histories copy(Copier& copier) const;

  /// Whether no list lacks items.
  bool empty() const { return pasts_.empty(); }
  /// How many items `list` lacks.
  std::size_t missing(nb::handle list) const;
  /// Item `index` of those that `list` lacks; or null, if that takes `restore`.
  nb::object older_item(nb::handle list, std::size_t index, CopyRules& rules) const;
  /// Gives `list` all its items, as this world's own.
  void restore(nb::handle list, CopyRules& rules);

 private:
  struct Past {
    nb::object list;
    SharedList<nb::object> items;  ///< No world may see those that can change: each gets copies.
    std::size_t size = 0;
    /// The items that something else refers to, with their indices. They are null in `items`.
    std::vector<std::pair<std::size_t, nb::object>> aliased;
  };

  std::size_t find(nb::handle list) const;

  std::vector<Past> pasts_;
};

}  // namespace worldfork::bindings
