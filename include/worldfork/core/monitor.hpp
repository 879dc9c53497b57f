#pragma once

#include <chrono>
#include <cstddef>
#include <functional>

namespace worldfork {

class Executor;

/// How far an algorithm has come, in a unit of its own.
struct Progress {
  std::size_t done = 0;
  std::size_t total = 0;  ///< Zero when unknown.
};

/// Hears how far an algorithm is, about every 50 ms, on the thread that called the algorithm. It
/// stops the algorithm by throwing.
using OnProgress = std::function<void(const Progress&)>;

/// Calls an `OnProgress` at its pace. Every loop that can run long reports its work here.
class Monitor {
 public:
  explicit Monitor(OnProgress callback = {});

  Progress progress;
  /// Threads that the loops which report here may share their work with. It changes no result.
  Executor* executor = nullptr;

  /// `work` is roughly the nanoseconds spent since the last call; the clock is read rarely.
  void poll(std::size_t work) {
    if ((work_ += work) >= kWorkPerClockReading) check_clock();
  }

 private:
  static constexpr std::size_t kWorkPerClockReading = 100'000;
  void check_clock();

  OnProgress callback_;
  std::size_t work_ = 0;
  std::chrono::steady_clock::time_point due_;
};

}  // namespace worldfork
