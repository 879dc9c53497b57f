// Coroutines on Boost.Context's bare switch; its fiber classes own their stacks and cannot be copied.
//
// A saved stack may be resumed by a copy of the coroutine that saved it. So no frame here may use
// `this` after a switch: it asks the track which coroutine is running.
#include "worldfork/savepoint/native.hpp"

#include <boost/context/detail/fcontext.hpp>

#include <algorithm>
#include <exception>
#include <utility>
#include <vector>

#include "savepoint/frames.hpp"
#include "savepoint/stack.hpp"
#include "savepoint/switch.hpp"

namespace worldfork {
namespace {

using boost::context::detail::fcontext_t;
using boost::context::detail::jump_fcontext;
using boost::context::detail::make_fcontext;
using boost::context::detail::transfer_t;

constexpr bool kSharedStack = FrameCache::kSupported && !SanitizerStack::kActive;
/// A model that swallows the signal so often is dropped where it stands.
constexpr int kMaxSignals = 1000;
constexpr std::size_t kMostPrefetched = 1024;

class Native;
void enter(transfer_t from);

/// What the coroutines of one `Spawn` share.
struct Track {
  Track(Body code, const Limits& bounds)
      : body(code),
        limits(bounds),
        frames(reinterpret_cast<const void*>(&enter), reinterpret_cast<const void*>(code.call)) {}

  /// The top of a stack for a coroutine that starts.
  std::byte* lend_stack() {
    if (idle.empty()) {
      if (stacks.size() >= limits.fibers) {
        fail(Cause::Limit, "more than ", limits.fibers,
             " runs need a stack of their own: use fewer particles, or raise the limit `fibers`");
      }
      idle.reserve(2 * stacks.size() + 1);
      idle.push_back(stacks.emplace_back(std::make_unique<NativeStack>())->top());
    }
    std::byte* top = idle.back();
    if constexpr (!kSharedStack) idle.pop_back();
    return top;
  }

  Body body;
  Limits limits;
  FrameCache frames;
  std::vector<std::unique_ptr<NativeStack>> stacks;
  std::vector<std::byte*> idle;
  std::size_t saved_bytes = 0;

  // Of the coroutine that is running.
  Native* running = nullptr;
  fcontext_t caller = nullptr;
  SanitizerStack caller_stack;
  int signals = 0;  // one more than were thrown; zero unless it is being abandoned
  std::exception_ptr error;
};

class Native final : public Coroutine {
 public:
  explicit Native(Track& track) : track_(track) {}
  ~Native() override { track_.saved_bytes -= capacity_; }
  Native(const Native&) = delete;
  Native& operator=(const Native&) = delete;

  bool resume() override {
    if (context_ == nullptr) [[unlikely]] {
      top_ = track_.lend_stack();
      context_ = make_fcontext(top_, kStackBytes, &enter);
    } else if constexpr (kSharedStack) {
      std::memcpy(context_, image_.get(), used_bytes());
    }
    switch_in();
    if (ended_) [[unlikely]] {
      release_stack();
      if (track_.error) std::rethrow_exception(std::exchange(track_.error, nullptr));
      return false;
    }
    if constexpr (kSharedStack) {
      if (used_bytes() > capacity_ || frames_ == Frames::Sealed) [[unlikely]] {
        prepare_to_save();
      }
      std::memcpy(image_.get(), context_, used_bytes());
    } else {
      refuse_if_sealed();
    }
    return true;
  }

  [[gnu::noinline]] void suspend() override {
    Track& track = track_;
    if (track.signals == 0 || track.signals > kMaxSignals) [[likely]] {
      const auto* frame = static_cast<const std::byte*>(__builtin_frame_address(0));
      frames_ = track.frames.classify(top_, frame + sizeof(void*));
      void* saved = nullptr;
      track.caller_stack.depart(&saved);
      track.caller = jump_fcontext(track.caller, nullptr).fctx;
      track.caller_stack.arrive(saved);
      if (track.signals == 0) [[likely]] {
        return;
      }
    }
    ++track.signals;
    throw Abandoned{};
  }

  void abandon() noexcept override {
    if (context_ == nullptr || ended_) return;
    if (frames_ == Frames::Owning || (!kSharedStack && frames_ == Frames::Flat)) {
      if constexpr (kSharedStack) std::memcpy(context_, image_.get(), used_bytes());
      unwind();
    }
    release_stack();
  }

  std::any take_result() override { return std::exchange(result_, {}); }

  void prefetch() const override {
    const std::size_t bytes = std::min(capacity_, kMostPrefetched);
    for (std::size_t at = 0; at < bytes; at += 64) __builtin_prefetch(image_.get() + at);
  }

  bool can_copy() const override { return kSharedStack && frames_ == Frames::Flat; }

  std::unique_ptr<Coroutine> copy(std::unique_ptr<Coroutine> spare) const override {
    if (spare == nullptr) spare = std::make_unique<Native>(track_);
    auto& twin = static_cast<Native&>(*spare);
    if (used_bytes() > twin.capacity_) twin.reserve(used_bytes());
    std::memcpy(twin.image_.get(), image_.get(), used_bytes());
    twin.top_ = top_;
    twin.context_ = context_;
    twin.exceptions_ = {};
    twin.frames_ = frames_;
    twin.ended_ = false;
    return spare;
  }

 private:
  friend void enter(transfer_t from);

  std::size_t used_bytes() const { return top_ - static_cast<std::byte*>(context_); }

  [[gnu::always_inline]] void switch_in() {
    void* globals = abi::__cxa_get_globals();
    SanitizerStack stack{top_ - kStackBytes, kStackBytes};
    void* saved = nullptr;
    track_.running = this;
    exceptions_.swap(globals);
    stack.depart(&saved);
    context_ = jump_fcontext(context_, &track_).fctx;
    stack.arrive(saved);
    exceptions_.swap(globals);
  }

  /// Of a coroutine whose frames are on the stack. What its cleanup code throws is dropped.
  [[gnu::cold]] void unwind() noexcept {
    track_.signals = 1;
    switch_in();
    track_.signals = 0;
    track_.error = nullptr;
    result_.reset();
  }

  void release_stack() noexcept {
    ended_ = true;
    if constexpr (!kSharedStack) {
      SanitizerStack::clear(context_, used_bytes());
      track_.idle.push_back(top_);
    }
  }

  void refuse_if_sealed() {
    if (frames_ != Frames::Sealed) return;
    release_stack();
    fail(Cause::Model,
         "a run stopped at a site inside a noexcept function or a destructor, which can be neither "
         "copied nor unwound: remove `noexcept` from the functions that reach a site");
  }

  [[gnu::cold]] void prepare_to_save() {
    refuse_if_sealed();
    try {
      reserve(used_bytes());
    } catch (...) {
      ended_ = true;  // with no image, nothing can resume it later
      if (frames_ == Frames::Owning) unwind();
      throw;
    }
  }

  void reserve(std::size_t bytes) {
    if (capacity_ != 0) bytes += bytes / 2;
    if (track_.saved_bytes - capacity_ + bytes > track_.limits.memory) {
      fail(Cause::Limit, "the saved stacks of the runs, of ", bytes, " bytes each, need more than ",
           track_.limits.memory, " bytes: keep large state in slots, or raise the limit `memory`");
    }
    image_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
    track_.saved_bytes += bytes - std::exchange(capacity_, bytes);
  }

  Track& track_;
  std::byte* top_ = nullptr;
  fcontext_t context_ = nullptr;  // the lowest used byte of the stack
  std::unique_ptr<std::byte[]> image_;
  std::size_t capacity_ = 0;
  ExceptionState exceptions_;
  Frames frames_ = Frames::Owning;
  bool ended_ = false;
  std::any result_;
};

void enter(transfer_t from) {
  Track& track = *static_cast<Track*>(from.data);
  track.caller = from.fctx;
  track.caller_stack.arrive(nullptr);
  try {
    std::any result = track.body.call(track.body.model, track.body.argument);
    track.running->result_ = std::move(result);
  } catch (...) {
    track.error = std::current_exception();
  }
  track.running->ended_ = true;
  track.caller_stack.depart(nullptr);
  jump_fcontext(track.caller, nullptr);
}

}  // namespace

Spawn native_coroutines(Body body, const Limits& limits) {
  return [track = std::make_shared<Track>(body, limits)]() -> std::unique_ptr<Coroutine> {
    return std::make_unique<Native>(*track);
  };
}

bool stacks_can_be_copied() { return kSharedStack; }

}  // namespace worldfork
