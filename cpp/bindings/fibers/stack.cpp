#include "bindings/fibers/stack.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <cstring>
#include <functional>
#include <queue>
#include <vector>

#include "worldfork/core/error.hpp"

namespace worldfork::bindings {
namespace {

constexpr std::size_t kGuardBytes = std::size_t{64} << 10U;
constexpr std::size_t kStride = kGuardBytes + Stack::kBytes;
constexpr std::size_t kStacksPerSlab = 64;
constexpr std::size_t kSlabBytes = kStacksPerSlab * kStride;
constexpr std::size_t kAlwaysGuarded = 12'288;
constexpr std::size_t kIdleSlabs = 32;

void protect_guard(std::byte* bottom, int access) {
  if (mprotect(bottom - kGuardBytes, kGuardBytes, access) != 0) {
    fail(Cause::Limit, "cannot guard a particle's stack (", std::strerror(errno),
         "): use fewer particles, or raise vm.max_map_count");
  }
}

/// Numbers the stacks, and lends the lowest free one, so that idle slabs gather at the end.
class Pool {
 public:
  std::size_t take() {
    if (free_.empty()) {
      if (made_ == slabs_.size() * kStacksPerSlab) add_slab();
      if (made_ < kAlwaysGuarded) protect_guard(bottom(made_), PROT_NONE);
      return made_++;
    }
    const std::size_t number = free_.top();
    free_.pop();
    return number;
  }

  void give_back(std::size_t number) {
    free_.push(number);
    if (in_use() == 0 && slabs_.size() > kIdleSlabs) shrink();
  }

  std::byte* bottom(std::size_t number) const {
    return slabs_[number / kStacksPerSlab] + number % kStacksPerSlab * kStride + kGuardBytes;
  }
  std::size_t in_use() const { return made_ - free_.size(); }

 private:
  void add_slab() {
    void* slab = mmap(nullptr, kSlabBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (slab == MAP_FAILED) {
      fail(Cause::Limit, "no address space for the stacks of more than ", made_, " particles (",
           std::strerror(errno), "): each needs 8 MB, so use fewer, or lift `ulimit -v`");
    }
#ifdef MADV_NOHUGEPAGE
    madvise(slab, kSlabBytes, MADV_NOHUGEPAGE);
#endif
    slabs_.push_back(static_cast<std::byte*>(slab));
  }

  void shrink() {
    for (; slabs_.size() > kIdleSlabs; slabs_.pop_back()) munmap(slabs_.back(), kSlabBytes);
    made_ = kIdleSlabs * kStacksPerSlab;
    free_ = {};
    for (std::size_t number = 0; number < made_; ++number) free_.push(number);
  }

  std::vector<std::byte*> slabs_;
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> free_;
  std::size_t made_ = 0;
};

Pool& pool() {
  static Pool& instance = *new Pool;  // fibers may outlive static destructors
  return instance;
}

}  // namespace

Stack::Stack() : number_(pool().take()), bottom_(pool().bottom(number_)) {}

Stack::~Stack() {
  if (!retired_) pool().give_back(number_);
}

void Stack::enter() const {
  if (number_ >= kAlwaysGuarded) protect_guard(bottom_, PROT_NONE);
}

void Stack::leave() const {
  if (number_ >= kAlwaysGuarded) protect_guard(bottom_, PROT_READ | PROT_WRITE);
}

std::size_t Stack::in_use() { return pool().in_use(); }

}  // namespace worldfork::bindings
