#include "worldfork/savepoint/native.hpp"

#include <utility>

#include "savepoint/track.hpp"

namespace worldfork {
namespace {

using boost::context::detail::jump_fcontext;

/// A model that swallows the signal so often is dropped where it stands.
constexpr int kMaxSignals = 1000;

[[noreturn, gnu::noinline]] void signal(Track& track) {
  ++track.signals;
  throw Abandoned{};  // NOLINT(bugprone-std-exception-baseclass): models must not catch it
}

}  // namespace

Track::Track(Body code, const Limits& bounds)
    : frames(reinterpret_cast<const void*>(&NativeCoroutine::enter),
             reinterpret_cast<const void*>(code.call)),
      body(code),
      limits(bounds) {}

std::byte* Track::lend_stack() {
  if (idle.empty()) {
    if (stacks.size() >= limits.fibers) {
      fail(Cause::Limit, "more than ", limits.fibers,
           " runs need a stack of their own: use fewer particles, or raise the limit `fibers`");
    }
    if (idle.capacity() <= stacks.size()) idle.reserve(2 * stacks.size() + 1);
    idle.push_back(stacks.emplace_back(std::make_unique<NativeStack>())->top());
  }
  std::byte* top = idle.back();
  if constexpr (!kSharedStack) idle.pop_back();
  return top;
}

void NativeCoroutine::enter(boost::context::detail::transfer_t from) {
  Track& track = *static_cast<Track*>(from.data);
  track.caller = from.fctx;
  track.caller_stack.arrive(nullptr);
  try {
    track.body.call(track.body.model, track.body.argument, track.result);
  } catch (...) {
    track.error = std::current_exception();
  }
  track.running->ended_ = true;
  track.caller_stack.depart(nullptr);
  jump_fcontext(track.caller, nullptr);
}

void NativeCoroutine::start() {
  top_ = track_.lend_stack();
  // What the last run left in the gaps of frames would keep `same_state` from seeing equal ones.
  if constexpr (kSharedStack) std::memset(top_ - track_.deepest, 0, track_.deepest);
  context_ = boost::context::detail::make_fcontext(top_, kStackBytes, &enter);
}

[[gnu::noinline]] void NativeCoroutine::suspend() {
  Track& track = track_;
  if (track.signals != 0 && track.signals <= kMaxSignals) signal(track);
  const auto* frame = static_cast<const std::byte*>(__builtin_frame_address(0));
  frames_ = track.frames.classify(top_, frame + sizeof(void*));
  void* saved = nullptr;
  track.caller_stack.depart(&saved);
  track.caller = jump_fcontext(track.caller, nullptr).fctx;
  track.caller_stack.arrive(saved);
  if (track.signals != 0) signal(track);
}

bool NativeCoroutine::prepare_to_wait() {
  if (ended_) {
    release_stack();
    if (track_.error) std::rethrow_exception(std::exchange(track_.error, nullptr));
    return false;
  }
  if (frames_ == Frames::Sealed) {
    release_stack();
    fail(Cause::Model,
         "a run stopped at a site inside a noexcept function or a destructor, which can be neither "
         "copied nor unwound: remove `noexcept` from the functions that reach a site");
  }
  try {
    reserve(used_bytes());
  } catch (...) {
    ended_ = true;  // with no image, nothing can resume it later
    if (frames_ == Frames::Owning) unwind();
    throw;
  }
  return true;
}

void NativeCoroutine::abandon() noexcept {
  if (context_ == nullptr || ended_) return;
  if (!can_copy()) {
    if constexpr (kSharedStack) std::memcpy(context_, image_, used_bytes());
    unwind();
  }
  release_stack();
}

[[gnu::noinline]] void NativeCoroutine::unwind() noexcept {
  track_.signals = 1;
  switch_in();
  track_.signals = 0;
  track_.error = nullptr;
  track_.result.reset();
}

void NativeCoroutine::release_stack() noexcept {
  ended_ = true;
  if constexpr (!kSharedStack) {
    SanitizerStack::clear(context_, used_bytes());
    track_.idle.push_back(top_);
  }
}

std::unique_ptr<Coroutine> NativeCoroutine::copy(std::unique_ptr<Coroutine> spare) const {
  if (spare == nullptr) spare = make(track_);
  auto& twin = static_cast<NativeCoroutine&>(*spare);
  if (used_bytes() > twin.capacity_) twin.reserve(used_bytes());
  std::memcpy(twin.image_, image_, used_bytes());
  twin.top_ = top_;
  twin.context_ = context_;
  twin.exceptions_ = {};
  twin.frames_ = frames_;
  twin.ended_ = false;
  return spare;
}

/// Equal stacks are one state. Dead words that differ only delay the answer, and a coroutine's own
/// address is always dead, or the stack could not be copied.
bool NativeCoroutine::same_state(const Coroutine& other) const {
  const auto& twin = static_cast<const NativeCoroutine&>(other);
  if (!can_copy() || !twin.can_copy() || context_ != twin.context_) return false;
  for (std::size_t at = 0; at < used_bytes(); at += sizeof(void*)) {
    const void* own = nullptr;
    const void* theirs = nullptr;
    std::memcpy(static_cast<void*>(&own), &image_[at], sizeof own);
    std::memcpy(static_cast<void*>(&theirs), &twin.image_[at], sizeof theirs);
    if (own != theirs && (own != this || theirs != &twin)) return false;
  }
  return true;
}

void NativeCoroutine::reserve(std::size_t bytes) {
  track_.deepest = std::max(track_.deepest, bytes);
  if (capacity_ != 0) bytes += bytes / 2;
  if (track_.saved_bytes - capacity_ + bytes > track_.limits.memory) {
    fail(Cause::Limit, "the saved stacks of the runs, of ", bytes, " bytes each, need more than ",
         track_.limits.memory, " bytes: keep large state in slots, or raise the limit `memory`");
  }
  auto* const larger = static_cast<std::byte*>(track_.pool.take(bytes));
  track_.pool.give_back(std::exchange(image_, larger), capacity_);
  track_.saved_bytes += bytes - std::exchange(capacity_, static_cast<std::uint32_t>(bytes));
}

Spawn native_coroutines(Body body, const Limits& limits) {
  return [track = std::make_shared<Track>(body, limits)]() -> std::unique_ptr<Coroutine> {
    return NativeCoroutine::make(*track);
  };
}

bool stacks_can_be_copied() { return kSharedStack; }

}  // namespace worldfork
