#include "worldfork/core/monitor.hpp"

#include <ctime>

namespace worldfork {
namespace {

constexpr std::chrono::milliseconds kPace{50};

/// Right to a few milliseconds, and cheap enough to read at every site of a Python model.
std::chrono::steady_clock::time_point rough_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::steady_clock::time_point(std::chrono::seconds(now.tv_sec) +
                                               std::chrono::nanoseconds(now.tv_nsec));
}

}  // namespace

Monitor::Monitor(OnProgress callback)
    : callback_(std::move(callback)), due_(rough_time() + kPace) {}

void Monitor::check_clock() {
  work_ = 0;
  if (!callback_) return;
  const auto now = rough_time();
  if (now < due_) return;
  due_ = now + kPace;
  callback_(progress);
}

}  // namespace worldfork
