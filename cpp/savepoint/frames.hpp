// Whether the frames on a stack may be copied byte for byte, according to the unwind tables.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <utility>

namespace worldfork {

/// From best to worst. A stack's verdict is that of its worst frame.
enum class Frames : std::uint8_t {
  Flat,    ///< Nothing would run if an exception passed.
  Owning,  ///< A destructor or a handler is pending, or might be.
  Sealed,  ///< An exception would end the process: the function is `noexcept`.
};

/// Remembers each frame's verdict by its return address and where that lies, so that a known stack
/// costs one comparison a frame.
class FrameCache {
 public:
#ifdef __x86_64__
  static constexpr bool kSupported = true;
#else
  static constexpr bool kSupported = false;
#endif

  /// A walk ends at the function `entry`. A frame from any shared object but those that hold
  /// `entry` and `model` counts as owning.
  FrameCache(const void* entry, const void* model) : entry_(entry), model_(model) {}

  /// Of the caller's own stack, which ends at `top`, from the return address at `slot` outwards.
  [[gnu::always_inline]] Frames classify(const std::byte* top, const std::byte* slot) {
    if constexpr (!kSupported) return Frames::Owning;
    Frames verdict = Frames::Flat;
    Frame** guess = &innermost_;
    for (std::ptrdiff_t depth = top - slot; depth != 0;) {
      const Place place{depth, word_at(top - depth)};
      if (*guess == nullptr || (*guess)->place != place) [[unlikely]] {
        *guess = find(top, place);
        if (*guess == nullptr) return Frames::Owning;
      }
      Frame& frame = **guess;
      if (frame.verdict > verdict) verdict = frame.verdict;
      depth = frame.caller_depth;
      guess = &frame.caller;
    }
    return verdict;
  }

 private:
  /// How far below the top a return address lies, and its value.
  using Place = std::pair<std::ptrdiff_t, std::uintptr_t>;
  struct Frame {
    Place place;
    Frames verdict = Frames::Owning;
    std::ptrdiff_t caller_depth = 0;  ///< Zero if the caller is the entry.
    Frame* caller = nullptr;          ///< The last one seen.
  };

  static std::uintptr_t word_at(const std::byte* address) {
    std::uintptr_t word = 0;
    std::memcpy(&word, address, sizeof word);
    return word;
  }
  /// Null if the unwinder cannot account for the stack.
  Frame* find(const std::byte* top, const Place& place);
  void learn(const std::byte* top);

  const void* entry_;
  const void* model_;
  std::map<Place, Frame> frames_;
  Frame* innermost_ = nullptr;
};

}  // namespace worldfork
