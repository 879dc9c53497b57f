#include "bindings/algorithms/draws_state.hpp"

#include <algorithm>
#include <limits>
#include <vector>

#include "bindings/algorithms/numbers.hpp"
#include "bindings/convert.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::bindings {
namespace {

void restore_column(Ancestry& ancestry, nb::handle state) {
  const Address address = to_address(state[0]);
  const auto kind = static_cast<SiteKind>(nb::cast<int>(state[1]));
  const Shape shape = to_shape(state[2]);
  const auto dtype = static_cast<DType>(nb::cast<int>(state[3]));
  const auto rows = to_numbers<Lane>(state[4]);
  const auto values = to_numbers<double>(state[5]);
  const bool dense = nb::cast<bool>(state[6]);
  const std::size_t width = shape.size();
  if (values.size() != width * (dense ? ancestry.lanes() : rows.size())) {
    fail(Cause::Data, "the saved values of ", address, " are damaged");
  }
  if (dense) std::ranges::copy(values, ancestry.column(address, kind, shape, dtype).begin());
  for (std::size_t k = 0; !dense && k < rows.size(); ++k) {
    Array value = Array::uninitialised(shape, dtype);
    std::ranges::copy(std::span(values).subspan(k * width, width), value.fill_span().begin());
    ancestry.put(rows[k], address, kind, value);
  }
}

nb::tuple state_of(const Draws& draws, const Selector& keep) {
  nb::list generations;
  for (const Generation& generation : draws.ancestry().generations()) {
    nb::list columns;
    for (const Column& column : generation.columns) {
      if (!keep(column.address, column.kind)) continue;
      columns.append(nb::make_tuple(from_address(column.address), static_cast<int>(column.kind),
                                    from_shape(column.shape), static_cast<int>(column.dtype),
                                    from_numbers(column.rows), from_numbers(column.values),
                                    column.dense));
    }
    generations.append(nb::make_tuple(from_numbers(generation.parents), columns));
  }
  return nb::make_tuple(draws.ancestry().generations().front().rows, generations,
                        from_numbers(draws.weights()));
}

}  // namespace

nb::tuple state_of(const Draws& draws) { return state_of(draws, Selector::all()); }

Draws only(const Draws& draws, const Selector& keep) { return draws_from(state_of(draws, keep)); }

Draws draws_from(nb::handle state) {
  Ancestry ancestry(nb::cast<std::size_t>(state[0]), std::numeric_limits<std::size_t>::max());
  for (const nb::handle generation : state[1]) {
    const auto parents = to_numbers<Lane>(generation[0]);
    if (!parents.empty()) ancestry.select(parents);
    for (const nb::handle column : generation[1]) restore_column(ancestry, column);
  }
  return Draws(std::move(ancestry), to_numbers<double>(state[2]));
}

}  // namespace worldfork::bindings
