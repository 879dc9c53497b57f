#include "infer/predict/table.hpp"

#include <algorithm>

namespace worldfork::prediction {

Table table_of(const Draws& draws) {
  Table table;
  const std::size_t runs = draws.size();
  for (const Address& name : draws.names()) {
    const Array stack = draws.values(name).values;
    const Shape site = draws.site_shape(name);
    const std::vector<Address> addresses = draws.addresses(name);
    const std::size_t row = stack.size() / runs, width = site.size();
    for (std::size_t cell = 0; cell < addresses.size(); ++cell) {
      if (addresses[cell].empty()) continue;
      Array values = Array::uninitialised(Shape{static_cast<std::int64_t>(runs)} + site);
      for (std::size_t run = 0; run < runs; ++run) {
        std::copy_n(stack.data() + run * row + cell * width, width,
                    values.fill_span().data() + run * width);
      }
      table.emplace(addresses[cell], std::move(values));
    }
  }
  return table;
}

Array resized(const Array& values, const Shape& shape) {
  const Shape own = row_shape(values);
  if (own == shape) return values;
  Array result = Array::full(Shape{values.shape()[0]} + shape, kNaN);
  for (std::size_t entry = 0; entry < shape.size(); ++entry) {
    const std::optional<std::size_t> element = element_at(shape, own, entry);
    for (std::int64_t run = 0; element && run < values.shape()[0]; ++run) {
      result.fill_span()[run * shape.size() + entry] = values[run * own.size() + *element];
    }
  }
  return result;
}

}  // namespace worldfork::prediction
