#include "worldfork/core/monitor.hpp"

namespace worldfork {
namespace {
constexpr std::chrono::milliseconds kPace{50};
}  // namespace

Monitor::Monitor(OnProgress callback)
    : callback_(std::move(callback)), due_(std::chrono::steady_clock::now() + kPace) {}

void Monitor::check_clock() {
  work_ = 0;
  if (!callback_) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < due_) return;
  due_ = now + kPace;
  callback_(progress);
}

}  // namespace worldfork
