#include "worldfork/trace/values.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "worldfork/core/error.hpp"

namespace worldfork {
namespace {

bool same_entries(const Shape& a, const Shape& b) {
  return a == b || (a.size() == 1 && b.size() == 1);
}

}  // namespace

std::size_t count_missing(const Expr& value) {
  if (!value.is_concrete()) return 0;
  return std::ranges::count_if(value.array().elements(), [](double x) { return std::isnan(x); });
}

Values::Values(std::initializer_list<std::pair<Address, Expr>> values) {
  for (const auto& [name, value] : values) set(name, value);
}

void Values::set(const Address& name, Expr value) {
  const auto [position, added] = positions_.emplace(name, items_.size());
  Item& item = added ? items_.emplace_back() : items_[position->second];
  if (!added) close(item, 0, item.open.size());
  std::vector<bool> open(value.size(), true);
  for (std::size_t i = 0; value.is_concrete() && i < open.size(); ++i) {
    open[i] = !std::isnan(value.array()[i]);
  }
  open_ += 1 + open.size() - count_missing(value);
  item = {.name = name, .value = std::move(value), .open = std::move(open)};
}

void Values::close(Item& item, std::size_t first, std::size_t count) {
  if (open_ == 0) return;
  open_ -= std::exchange(item.matched, true) ? 0 : 1;
  for (std::size_t i = first; i < first + count; ++i) {
    open_ -= item.open[i] ? 1 : 0;
    item.open[i] = false;
  }
}

std::optional<Expr> Values::take(const Address& address, const Shape& shape,
                                 const Location& location) {
  if (items_.empty()) return {};
  const Address family = address.family();
  const auto kin = family == address ? positions_.end() : positions_.find(family);
  std::optional<Expr> member;
  if (kin != positions_.end()) member = take_member(items_[kin->second], address, shape);
  const auto own = positions_.find(address);
  if (own == positions_.end()) return member;

  Item& item = items_[own->second];
  const Shape& given = item.value.shape();
  if (given.rank() != 0 && !same_entries(given, shape)) {
    fail(Cause::Data, describe(address, location), " has shape ", shape,
         ", but the value given for it has shape ", given);
  }
  close(item, 0, item.open.size());
  return given.rank() == 0 ? item.value : item.value.reshaped(shape);
}

std::optional<Expr> Values::take_member(Item& item, const Address& address, const Shape& shape) {
  std::vector<Part> indices = address.parts();
  std::erase_if(indices, [](const Part& part) { return part.is_word(); });
  const Shape given = item.value.shape();
  const auto axes = static_cast<int>(indices.size());
  if (given.rank() < axes || !same_entries(given.slice(axes, given.rank()), shape)) {
    if (item.misfit.empty()) {
      item.misfit = text(", of shape ", given, " (for the site ", address, " it needs an axis for ",
                         "each integer in that address, and then the shape ", shape, ")");
    }
    return {};
  }
  std::int64_t row = 0;
  for (int axis = 0; axis < axes; ++axis) {
    const std::int64_t index = indices[axis].number();
    if (index < 0 || index >= given[axis]) {
      close(item, 0, 0);
      return {};
    }
    row = row * given[axis] + index;
  }
  close(item, row * shape.size(), shape.size());
  if (item.value.is_concrete()) {
    const Array& all = item.value.array();
    return Array(all.elements().subspan(row * shape.size(), shape.size()), shape, all.dtype());
  }
  const auto rows = static_cast<std::int64_t>(given.slice(0, axes).size());
  return item.value.reshaped(Shape{rows} + shape)[row];
}

std::string Values::untaken() const {
  if (open_ == 0) return "";
  for (const Item& item : items_) {
    if (!item.matched) return text(item.name, item.misfit);
    const auto open = std::find(item.open.begin(), item.open.end(), true);
    if (open != item.open.end()) return text("entry ", open - item.open.begin(), " of ", item.name);
  }
  return "";
}

}  // namespace worldfork
