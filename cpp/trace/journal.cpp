#include "trace/journal.hpp"

#include <algorithm>

namespace worldfork {

void deliver(const Column& column, Sink& sink) {
  if (column.dense) {
    std::ranges::copy(column.values,
                      sink.column(column.address, column.kind, column.shape, column.dtype).begin());
    return;
  }
  const std::size_t size = column.shape.size();
  for (std::size_t k = 0; k < column.rows.size(); ++k) {
    sink.put(column.rows[k], column.address, column.kind,
             Array(std::span(column.values).subspan(k * size, size), column.shape, column.dtype));
  }
}

std::span<double> Journal::column(const Address& address, SiteKind kind, const Shape& shape,
                                  DType dtype) {
  Generation& last = generations.back();
  std::vector<double> values;
  if (!spares_.empty()) {
    values = std::move(spares_.back());
    spares_.pop_back();
  }
  values.resize(last.rows * shape.size());
  last.columns.push_back({address, kind, shape, dtype, true, {}, std::move(values)});
  return last.columns.back().values;
}

void Journal::restart() {
  spares_.clear();
  for (Generation& generation : generations) {
    for (Column& column : generation.columns) spares_.push_back(std::move(column.values));
  }
  std::ranges::reverse(spares_);
  generations.clear();
  generations.push_back({.rows = lanes_});
}

void Journal::put(Lane lane, const Address& address, SiteKind kind, const Array& value) {
  std::vector<Column>& columns = generations.back().columns;
  const auto found = std::find_if(columns.rbegin(), columns.rend(), [&](const Column& column) {
    return !column.dense && column.address == address && column.shape == value.shape();
  });
  Column& column = found != columns.rend()
                       ? *found
                       : columns.emplace_back(
                             Column{address, kind, value.shape(), value.dtype(), false, {}, {}});
  column.dtype = std::max(column.dtype, value.dtype());
  column.rows.push_back(lane);
  column.values.insert(column.values.end(), value.elements().begin(), value.elements().end());
}

}  // namespace worldfork
