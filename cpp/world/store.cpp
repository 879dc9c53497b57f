#include "worldfork/world/store.hpp"

#include <array>

#include "worldfork/core/error.hpp"

namespace worldfork {
namespace {

/// How many slots lie under each cell of the root page, in a store of `size` slots.
std::size_t root_stride(std::size_t size) {
  std::size_t stride = 1;
  while (stride * Store::kSlotsPerPage < size) stride *= Store::kSlotsPerPage;
  return stride;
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
  for (std::size_t stride = root_stride(size_); stride > 1; stride /= kSlotsPerPage) {
    page = static_cast<const Page*>(page->cells[index / stride % kSlotsPerPage].content.get());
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
  if (root_stride(size_ + 1) != root_stride(size_)) {
    auto above = std::make_shared<Page>(census_);
    above->cells[0].content = std::move(root_);
    root_ = std::move(above);
  }
  ++size_;
  own(size_ - 1) = std::move(cell);
}

Store::Cell& Store::own(std::size_t index) {
  std::shared_ptr<void>* link = &root_;
  for (std::size_t stride = root_stride(size_);; stride /= kSlotsPerPage) {
    if (*link == nullptr) {
      *link = std::make_shared<Page>(census_);
    } else if (link->use_count() > 1) {
      *link = std::make_shared<Page>(*static_cast<const Page*>(link->get()));
    }
    Cell& cell = static_cast<Page*>(link->get())->cells[index / stride % kSlotsPerPage];
    if (stride == 1) return cell;
    link = &cell.content;
  }
}

}  // namespace worldfork
