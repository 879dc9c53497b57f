#include "bindings/frames/histories.hpp"

#include <algorithm>

namespace worldfork::bindings {
namespace {

/// The newest items stay, as other variables often still refer to them.
constexpr Py_ssize_t kNewest = 3;

}  // namespace

std::size_t Histories::find(nb::handle list) const {
  return std::ranges::find_if(pasts_, [&](const Past& past) { return past.list.is(list); }) -
         pasts_.begin();
}

void Histories::split(nb::handle list, CopyRules& rules) {
  if (!PyList_CheckExact(list.ptr()) || PyList_GET_SIZE(list.ptr()) <= kNewest) return;
  std::erase_if(pasts_, [](const Past& past) { return Py_REFCNT(past.list.ptr()) == 1; });
  const std::size_t place = find(list);
  const bool known = place < pasts_.size();
  if (Py_REFCNT(list.ptr()) > (known ? 2 : 1)) return;
  if (!known) pasts_.push_back({.list = nb::borrow(list), .items = {}, .aliased = {}});
  Past& past = pasts_[place];
  const Py_ssize_t count = PyList_GET_SIZE(list.ptr()) - kNewest;
  for (Py_ssize_t i = 0; i < count; ++i) {
    const nb::handle item = PyList_GET_ITEM(list.ptr(), i);
    const bool sealed = rules.is_sealed(item);
    if (!sealed) past.aliased.emplace_back(past.size, nb::borrow(item));
    past.items.emplace_back(sealed ? nb::borrow(item) : nb::object());
    ++past.size;
  }
  if (PyList_SetSlice(list.ptr(), 0, count, nullptr) < 0) throw nb::python_error();
}

Histories Histories::copy(Copier& copier) const {
  Histories twin;
  for (const Past& past : pasts_) {
    const nb::handle list = copier.copy_of(past.list);
    if (!list.is_valid()) continue;
    Past& copy = twin.pasts_.emplace_back(past);
    copy.list = nb::borrow(list);
    for (auto& [index, item] : copy.aliased) item = copier(item);
  }
  return twin;
}

std::size_t Histories::missing(nb::handle list) const {
  const std::size_t place = find(list);
  return place < pasts_.size() ? pasts_[place].size : 0;
}

nb::object Histories::older_item(nb::handle list, std::size_t index, CopyRules& rules) const {
  const Past& past = pasts_[find(list)];
  std::size_t at = past.size;
  const nb::object& item = *past.items.find_last([&](const nb::object&) { return --at == index; });
  return item.is_valid() && rules.is_constant(item) ? item : nb::object();
}

void Histories::restore(nb::handle list, CopyRules& rules) {
  const std::size_t place = find(list);
  if (place == pasts_.size()) return;
  const Past& past = pasts_[place];
  Copier copier(rules);
  nb::list older;
  auto aliased = past.aliased.begin();
  for (const nb::object* item : past.items.items()) {
    older.append(item->is_valid() ? copier(*item) : (aliased++)->second);
  }
  if (copier.refusal.is_valid()) {
    PyErr_SetObject(copier.refusal.type().ptr(), copier.refusal.ptr());
    throw nb::python_error();
  }
  if (PyList_SetSlice(list.ptr(), 0, 0, older.ptr()) < 0) throw nb::python_error();
  pasts_.erase(pasts_.begin() + static_cast<std::ptrdiff_t>(place));
}

}  // namespace worldfork::bindings
