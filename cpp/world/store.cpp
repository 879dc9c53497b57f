#include "worldfork/world/store.hpp"

#include <array>
#include <bit>

#include "worldfork/core/error.hpp"

namespace worldfork {
namespace {

constexpr unsigned kDigit = std::countr_zero(Store::kSlotsPerPage);

/// The bits of an index below the digit that the root page decides, in a store of `size` slots.
unsigned root_shift(std::size_t size) {
  return size < 2 ? 0 : (static_cast<unsigned>(std::bit_width(size - 1)) - 1) / kDigit * kDigit;
}

[[noreturn]] void refuse_handle() {
  fail(Cause::State, "a slot was used outside the run that made it");
}

}  // namespace

struct Store::Page {
  explicit Page(Census* counter) : census(counter) {
    if (census != nullptr) ++*census;
  }
  Page(const Page& other) : Page(other.census) { cells = other.cells; }
  Page& operator=(const Page&) = delete;
  ~Page() {
    if (census != nullptr) --*census;
  }

  Census* census;
  std::array<Cell, kSlotsPerPage> cells;
};

const std::shared_ptr<void>& Store::read(std::size_t index, const std::type_info& type) const {
  if (index >= size_) refuse_handle();
  const auto* page = static_cast<const Page*>(root_.get());
  for (unsigned shift = root_shift(size_); shift > 0; shift -= kDigit) {
    page = static_cast<const Page*>(page->cells[(index >> shift) % kSlotsPerPage].content.get());
  }
  const Cell& cell = page->cells[index % kSlotsPerPage];
  if (*cell.type != type) refuse_handle();
  return cell.content;
}

std::shared_ptr<void>& Store::write(std::size_t index, const std::type_info& type) {
  read(index, type);
  return own(index).content;
}

void Store::append(Cell cell) {
  if (root_shift(size_ + 1) != root_shift(size_)) {
    auto above = std::make_shared<Page>(census_);
    above->cells[0].content = std::move(root_);
    root_ = std::move(above);
  }
  ++size_;
  own(size_ - 1) = std::move(cell);
}

Store::Cell& Store::own(std::size_t index) {
  std::shared_ptr<void>* link = &root_;
  for (unsigned shift = root_shift(size_);; shift -= kDigit) {
    if (*link == nullptr) {
      *link = std::make_shared<Page>(census_);
    } else if (link->use_count() > 1) {
      *link = std::make_shared<Page>(*static_cast<const Page*>(link->get()));
    }
    Cell& cell = static_cast<Page*>(link->get())->cells[(index >> shift) % kSlotsPerPage];
    if (shift == 0) return cell;
    link = &cell.content;
  }
}

}  // namespace worldfork
