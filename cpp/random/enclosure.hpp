#pragma once

#include <cstdint>
#include <utility>

namespace worldfork {

/// A run in which samplers may be nested. `Key::from_seed` turns to it in place of the system.
class Enclosure {
 public:
  static constexpr const char* kWarning =
      "the model runs a sampler of its own: a nested inference is approximate, unless the run is "
      "weighted by its evidence";

  /// Hears that a sampler starts inside the run.
  virtual void note_sampler() = 0;
  /// For one that was given no seed.
  virtual std::uint64_t inner_seed() = 0;

  /// The one whose model is executing on this thread, or null.
  static Enclosure* current() { return current_; }

  /// Makes `enclosure`, which may be null, the current one while it lasts.
  class Scope {
   public:
    explicit Scope(Enclosure* enclosure) : outer_(std::exchange(current_, enclosure)) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { current_ = outer_; }

   private:
    Enclosure* outer_;
  };

 protected:
  ~Enclosure() = default;

 private:
  static inline thread_local Enclosure* current_ = nullptr;
};

}  // namespace worldfork
