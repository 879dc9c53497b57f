#include "graph/lanes/tables.hpp"

#include <algorithm>
#include <array>
#include <string_view>

namespace worldfork::lanes {
namespace {

constexpr std::size_t kLeastShared = 16, kLeastRemembered = 1 << 14, kMostRemembered = 1 << 25;

template <class T>
std::string_view bytes_of(std::span<const T> elements) {
  return {reinterpret_cast<const char*>(elements.data()), elements.size_bytes()};
}

}  // namespace

void Tables::intern(Array& table) {
  if (table.size() < kLeastShared) return;
  const std::string_view bytes = bytes_of(table.elements());
  const Array& known =
      by_hash_.try_emplace(std::hash<std::string_view>()(bytes), table).first->second;
  if (known.data() != table.data() && bytes_of(known.elements()) == bytes) table = known;
}

Array Tables::derive(std::size_t size, std::span<const std::int64_t> recipe,
                     std::vector<Array> operands, const std::function<Array()>& compute) {
  const auto large = [](const Array& x) { return x.size() >= kLeastRemembered; };
  if (size < kLeastRemembered && std::ranges::none_of(operands, large)) return compute();
  std::string key(bytes_of(recipe));
  for (const Array& x : operands) {
    const std::array<std::size_t, 2> identity{
        x.size(), large(x) ? reinterpret_cast<std::uintptr_t>(x.data()) : 0};
    key += bytes_of<std::size_t>(identity);
    if (!large(x)) key += bytes_of(x.elements());
  }
  if (const auto found = derived_.find(key); found != derived_.end()) return found->second.table;
  if (full()) return compute();
  derived_elements_ += size + key.size() / sizeof(double);
  return derived_.emplace(key, Derived{compute(), std::move(operands)}).first->second.table;
}

bool Tables::full() const { return derived_elements_ > kMostRemembered; }

}  // namespace worldfork::lanes
