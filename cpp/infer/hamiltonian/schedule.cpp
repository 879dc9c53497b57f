#include "infer/hamiltonian/schedule.hpp"

#include <algorithm>

namespace worldfork::hamiltonian {
namespace {

// Windows double from 25 between buffers of 75 and 50; the last takes what the next could not fill.
std::vector<Window> stan_windows(std::size_t warmup) {
  if (warmup < 150) return {{warmup * 15 / 100, warmup - warmup / 10}};
  std::vector<Window> windows;
  const std::size_t last = warmup - 50;
  for (std::size_t begin = 75, length = 25; begin < last; begin = windows.back().end, length *= 2) {
    windows.push_back({begin, begin + 3 * length > last ? last : begin + length});
  }
  return windows;
}

// A refit each time the chain has grown by a quarter, on about the latest 60% of it. The first
// windows are shorter, so that the draws on the way in are soon forgotten.
std::vector<Window> overlapping_windows(std::size_t warmup) {
  constexpr std::size_t kShortestGap = 5;
  const std::size_t last =
      warmup - std::max(warmup * 15 / 100, std::min<std::size_t>(warmup / 2, 40));
  std::vector<std::size_t> cuts{0};
  std::vector<Window> windows;
  while (cuts.back() < last) {
    const std::size_t gap = std::max(kShortestGap, cuts.back() / 4);
    const std::size_t end = cuts.back() + gap + gap / 2 >= last ? last : cuts.back() + gap;
    const std::size_t gaps = std::clamp<std::size_t>((cuts.size() + 1) / 2, 1, 4);
    windows.push_back({cuts[cuts.size() - gaps], end});
    cuts.push_back(end);
  }
  return windows;
}

}  // namespace

std::vector<Window> metric_windows(Schedule schedule, std::size_t warmup) {
  if (warmup < kShortestMetricWarmup) return {};
  return schedule == Schedule::Stan ? stan_windows(warmup) : overlapping_windows(warmup);
}

int depth_limit(const HamiltonianSettings& settings, std::size_t index) {
  const bool early = settings.schedule == Schedule::Overlapping &&
                     settings.metric != MetricKind::Unit && index < settings.warmup / 5;
  if (!early) return settings.max_depth;
  return std::min(settings.max_depth, 5 + static_cast<int>(20 * index / settings.warmup));
}

}  // namespace worldfork::hamiltonian
