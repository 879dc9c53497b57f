#include "worldfork/core/executor.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <exception>
#include <mutex>
#include <thread>

namespace worldfork {
namespace {

constexpr std::size_t kMostStretches = 32;

struct alignas(64) Stretch {
  std::atomic<std::size_t> next;
  std::size_t end;
};

}  // namespace

std::size_t available_processors() noexcept {
  cpu_set_t allowed;
  const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  return known ? CPU_COUNT(&allowed) : std::max(1U, std::thread::hardware_concurrency());
}

void for_each_part(Executor* executor, std::size_t workers, std::size_t parts,
                   Task<std::size_t, std::size_t> body) {
  workers = std::min(workers, parts);
  if (executor == nullptr || workers <= 1) {
    for (std::size_t part = 0; part < parts; ++part) body(part, 0);
    return;
  }
  const std::size_t count = std::min(workers, kMostStretches);
  std::array<Stretch, kMostStretches> stretches;
  for (std::size_t k = 0; k < count; ++k) {
    stretches[k].next.store(k * parts / count, std::memory_order_relaxed);
    stretches[k].end = (k + 1) * parts / count;
  }
  std::atomic<std::size_t> failed = parts;
  std::exception_ptr failure;
  std::mutex mutex;
  executor->run(workers, [&](std::size_t worker) {
    for (std::size_t k = 0; k < count; ++k) {
      Stretch& stretch = stretches[(worker + k) % count];
      for (;;) {
        const std::size_t part = stretch.next.fetch_add(1, std::memory_order_relaxed);
        if (part >= stretch.end || part > failed.load(std::memory_order_relaxed)) break;
        try {
          body(part, worker);
        } catch (...) {
          const std::scoped_lock lock(mutex);
          if (part > failed) break;
          failed = part;
          failure = std::current_exception();
        }
      }
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace worldfork
