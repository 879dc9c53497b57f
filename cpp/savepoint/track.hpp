// Coroutines on Boost.Context's bare switch; its fiber classes own their stacks and cannot be
// copied.
//
// A saved stack may be resumed by a copy of the coroutine that saved it. So no frame on it may use
// `this` after a switch: it asks the track which coroutine is running.
#pragma once

#include <boost/context/detail/fcontext.hpp>

#include <algorithm>
#include <exception>
#include <utility>
#include <vector>

#include "savepoint/frames.hpp"
#include "savepoint/pool.hpp"
#include "savepoint/stack.hpp"
#include "savepoint/switch.hpp"
#include "worldfork/savepoint/native.hpp"

namespace worldfork {

inline constexpr bool kSharedStack = FrameCache::kSupported && !SanitizerStack::kActive;

class NativeCoroutine;

/// What the coroutines of one `Spawn` share.
struct Track {
  Track(Body code, const Limits& bounds);
  /// The top of a stack for a coroutine that starts.
  std::byte* lend_stack();

  // Of the coroutine that is running.
  NativeCoroutine* running = nullptr;
  boost::context::detail::fcontext_t caller = nullptr;
  SanitizerStack caller_stack;
  int signals = 0;  ///< One more than were thrown; zero unless it is being abandoned.
  std::any result;
  std::exception_ptr error;

  FrameCache frames;
  Body body;
  Limits limits;
  std::vector<std::unique_ptr<NativeStack>> stacks;
  std::vector<std::byte*> idle;
  Pool pool;
  std::size_t saved_bytes = 0;
  std::size_t deepest = 0;  ///< The most bytes that a stack has held at a stop, roughly.
};

class NativeCoroutine final : public Coroutine {
 public:
  ~NativeCoroutine() override {
    track_.saved_bytes -= capacity_;
    track_.pool.give_back(image_, capacity_);
  }
  static std::unique_ptr<Coroutine> make(Track& track) {
    return std::unique_ptr<Coroutine>(::new (track.pool.take(sizeof(NativeCoroutine)))
                                          NativeCoroutine(track));
  }
  static void operator delete(NativeCoroutine* self, std::destroying_delete_t /*tag*/) {
    Pool& pool = self->track_.pool;
    self->~NativeCoroutine();
    pool.give_back(self, sizeof(NativeCoroutine));
  }
  NativeCoroutine(const NativeCoroutine&) = delete;
  NativeCoroutine& operator=(const NativeCoroutine&) = delete;

  /// Inline, because the processor mispredicts the first return after a switch.
  [[gnu::always_inline]] bool resume() override {
    if (context_ == nullptr) [[unlikely]] {
      start();
    } else if constexpr (kSharedStack) {
      std::memcpy(context_, image_, used_bytes());
    }
    switch_in();
    if (ended_ || frames_ == Frames::Sealed || (kSharedStack && used_bytes() > capacity_))
        [[unlikely]] {
      if (!prepare_to_wait()) return false;
    }
    if constexpr (kSharedStack) std::memcpy(image_, context_, used_bytes());
    return true;
  }
  void suspend() override;
  void abandon() noexcept override;
  std::any take_result() override { return std::exchange(track_.result, {}); }

  void prefetch() const override {
    const std::size_t bytes = std::min<std::size_t>(capacity_, kMostPrefetched);
    for (std::size_t at = 0; at < bytes; at += 64) __builtin_prefetch(image_ + at);
  }
  bool can_copy() const override { return kSharedStack && frames_ == Frames::Flat; }
  std::unique_ptr<Coroutine> copy(std::unique_ptr<Coroutine> spare) const override;
  bool same_state(const Coroutine& other) const override;

  /// The outermost frame of every coroutine.
  static void enter(boost::context::detail::transfer_t from);

 private:
  static constexpr std::size_t kMostPrefetched = 1024;

  explicit NativeCoroutine(Track& track) : track_(track) {}

  std::size_t used_bytes() const { return top_ - static_cast<std::byte*>(context_); }

  [[gnu::always_inline]] void switch_in() {
    void* globals = abi::__cxa_get_globals();
    SanitizerStack stack{top_ - kStackBytes, kStackBytes};
    void* saved = nullptr;
    track_.running = this;
    exceptions_.swap(globals);
    stack.depart(&saved);
    context_ = boost::context::detail::jump_fcontext(context_, &track_).fctx;
    stack.arrive(saved);
    exceptions_.swap(globals);
  }

  void start();
  /// Makes room for the image. False if the model has returned.
  bool prepare_to_wait();
  /// Of a coroutine whose frames are on the stack. What its cleanup code throws is dropped.
  void unwind() noexcept;
  void release_stack() noexcept;
  void reserve(std::size_t bytes);

  Track& track_;
  std::byte* top_ = nullptr;
  boost::context::detail::fcontext_t context_ = nullptr;  // the lowest used byte of the stack
  std::byte* image_ = nullptr;                            // from the pool
  ExceptionState exceptions_;
  std::uint32_t capacity_ = 0;  // so narrow that the whole object fits a cache line
  Frames frames_ = Frames::Owning;
  bool ended_ = false;
};

}  // namespace worldfork
