#include "bindings/fibers/fiber.hpp"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "bindings/fibers/greenlets.hpp"

namespace worldfork::bindings {
namespace {

namespace context = boost::context;

// Python's frames grow upwards from the middle of a page and the machine stack downwards, so a
// small model touches few pages, and no fiber asks CPython to map a chunk.
constexpr std::size_t kFrameBytes = (std::size_t{12} << 10U) + 768;
constexpr std::size_t kMachineBytes = Stack::kBytes - kFrameBytes;

struct BorrowedStack {
  void deallocate(context::stack_context& /*stack*/) const noexcept {}
};

}  // namespace

Fiber::Fiber(std::function<void()> body)
    : body_(std::move(body)),
      python_({stack_.bottom() + kMachineBytes, kFrameBytes}, {stack_.bottom(), kMachineBytes}) {}

void Fiber::start() {
  context::stack_context stack;
  stack.sp = stack_.bottom() + kMachineBytes;
  stack.size = kMachineBytes;
  inside_ = context::fiber(std::allocator_arg, context::preallocated(stack.sp, stack.size, stack),
                           BorrowedStack{}, [this](context::fiber&& outside) {
                             outside_ = std::move(outside);
                             body_();
                             return std::move(outside_);
                           });
}

void Fiber::resume() {
  const FiberTurn turn;
  stack_.enter();
  if (!parked()) start();
  python_.enter();
  exceptions_.swap();
  inside_ = std::move(inside_).resume();
  exceptions_.swap();
  python_.leave();
  stack_.leave();
  if (turn.leaves_a_greenlet()) stack_.retire();
}

void Fiber::park() {
  parked_at_ = static_cast<const std::byte*>(__builtin_frame_address(0));
  outside_ = std::move(outside_).resume();
}

void Fiber::prefetch() const {
  constexpr std::ptrdiff_t kLine = 64;
  if (parked_at_ == nullptr) return;
  const std::byte* end = std::min<const std::byte*>(parked_at_ + 48 * kLine,
                                                    stack_.bottom() + kMachineBytes + 8 * kLine);
  for (const std::byte* at = parked_at_ - 2 * kLine; at < end; at += kLine)
    __builtin_prefetch(at, 1, 2);
}

}  // namespace worldfork::bindings
