#include "worldfork/world/paged_array.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "worldfork/core/error.hpp"

namespace worldfork {
namespace {

/// Counts itself in a census for as long as it lives.
class Counted {
 public:
  explicit Counted(Store::Census& census) : census_(census) { ++census_; }
  Counted(const Counted& other) : Counted(other.census_) {}
  Counted& operator=(const Counted&) = delete;
  ~Counted() { --census_; }

 private:
  Store::Census& census_;
};

struct Page {
  Counted counted;
  std::array<std::byte, Pages::kPageBytes> bytes{};
};

/// Calls `visit(page, offset in it, part of bytes)` for each page under `bytes` put at `offset`.
template <class Byte, class Visit>
void by_page(std::size_t offset, std::span<Byte> bytes, const Visit& visit) {
  while (!bytes.empty()) {
    const std::size_t within = offset % Pages::kPageBytes;
    const std::size_t count = std::min(bytes.size(), Pages::kPageBytes - within);
    visit(Handle<Page>{offset / Pages::kPageBytes}, within, bytes.first(count));
    offset += count;
    bytes = bytes.subspan(count);
  }
}

}  // namespace

Pages::Pages(std::size_t size) : census_(std::make_shared<Store::Census>(0)), size_(size) {
  if (size == 0) return;
  const Handle<Page> zeros = pages_.add(Page{Counted(*census_)});
  while (pages_.size() * kPageBytes < size) pages_.add_copy(zeros);
}

Pages& Pages::operator=(const Pages& other) {
  Pages copy(other);  // the old pages must go before their census
  std::swap(census_, copy.census_);
  std::swap(pages_, copy.pages_);
  size_ = copy.size_;
  return *this;
}

void Pages::check(std::size_t offset, std::size_t count) const {
  if (offset <= size_ && count <= size_ - offset) return;
  fail(Cause::Data, count, " bytes at offset ", offset, " lie outside a paged array of ", size_,
       " bytes");
}

void Pages::read(std::size_t offset, std::span<std::byte> into) const {
  check(offset, into.size());
  by_page(offset, into, [&](Handle<Page> page, std::size_t within, std::span<std::byte> part) {
    std::memcpy(part.data(), &pages_.get(page).bytes[within], part.size());
  });
}

void Pages::write(std::size_t offset, std::span<const std::byte> from) {
  check(offset, from.size());
  by_page(
      offset, from, [&](Handle<Page> page, std::size_t within, std::span<const std::byte> part) {
        if (std::memcmp(&pages_.get(page).bytes[within], part.data(), part.size()) == 0) return;
        pages_.update(
            page, [&](Page& own) { std::memcpy(&own.bytes[within], part.data(), part.size()); });
      });
}

}  // namespace worldfork
