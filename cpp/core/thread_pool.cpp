// The caller offers its tasks and starts on them itself. It waits only for tasks that a helper has
// begun, so a helper that is asleep, or has no processor, costs nothing.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <tuple>
#include <vector>

#include "worldfork/core/executor.hpp"

namespace worldfork {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr Clock::duration kSpin = 200us;  // before a waiting thread sleeps
constexpr Clock::duration kPace = 50ms;
/// Helpers earn credit for the time that they save, and spend it by keeping the caller waiting.
/// A debt is followed by a rest this many times as long.
constexpr int kRestPerDebt = 20;
constexpr Clock::duration kMostCredit = 10ms, kLongestRest = 500ms;

/// Whether `ready` came true soon. The processor goes to any thread that wants it meanwhile.
template <class Ready>
bool spin_until(const Ready& ready) {
  constexpr int kTriesPerYield = 256;
  for (const auto end = Clock::now() + kSpin; Clock::now() < end; std::this_thread::yield()) {
    for (int tries = 0; tries < kTriesPerYield; ++tries) {
      if (ready()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
  }
  return false;
}

}  // namespace

class ThreadPool::Crew {
 public:
  Crew() = default;
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew() {
    closing_ = true;
    wake(offered_);
    for (std::thread& helper : helpers_) helper.join();
  }

  bool inherited() const { return getpid() != process_; }
  bool resting() const { return Clock::now() < rest_end_; }

  void hire(std::size_t helpers) {
    while (helpers_.size() < helpers) helpers_.emplace_back([this] { serve(); });
  }

  void run(std::size_t count, Task<std::size_t> task, const Task<>* waiting) {
    const auto start = Clock::now();
    task_ = &task;
    unfinished_ = count - 1;
    unclaimed_ = count - 1;
    if (sleepers_ > 0) wake(offered_);
    task(0);
    if (work() == count - 1) return;

    const auto idle = Clock::now();
    const auto done = [this] { return unfinished_ == 0; };
    for (bool ended = spin_until(done); !ended;) {
      std::unique_lock lock(mutex_);
      caller_sleeps_ = true;
      ended = finished_.wait_for(lock, kPace, done);
      caller_sleeps_ = false;
      lock.unlock();
      if (!ended && waiting != nullptr) (*waiting)();
    }
    const auto end = Clock::now();
    credit_ = std::min(credit_ + (idle - start) - (end - idle), kMostCredit);
    if (credit_ >= 0s) return;
    rest_end_ = end + std::min(-credit_ * kRestPerDebt, kLongestRest);
    credit_ = 0s;
  }

 private:
  void wake(std::condition_variable& sleepers) {
    {
      const std::scoped_lock lock(mutex_);
    }
    sleepers.notify_all();
  }

  /// Runs tasks until none is left to claim, and returns how many.
  std::size_t work() {
    std::size_t ran = 0;
    for (std::size_t index = unclaimed_; index > 0;) {
      if (!unclaimed_.compare_exchange_weak(index, index - 1)) continue;
      (*task_)(index);
      ++ran;
      if (--unfinished_ == 0 && caller_sleeps_) wake(finished_);
      index = unclaimed_;
    }
    return ran;
  }

  void serve() {
    const auto wanted = [this] { return unclaimed_ > 0 || closing_; };
    while (!closing_) {
      work();
      if (spin_until(wanted)) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      if (!wanted()) offered_.wait(lock);  // and then it spins, even if it woke too late
      --sleepers_;
    }
  }

  alignas(64) std::atomic<std::size_t> unclaimed_ = 0;  // also the index of the next task
  const Task<std::size_t>* task_ = nullptr;
  std::atomic<std::size_t> unfinished_ = 0, sleepers_ = 0;
  std::atomic<bool> caller_sleeps_ = false, closing_ = false;

  alignas(64) std::mutex mutex_;
  std::condition_variable offered_, finished_;
  std::vector<std::thread> helpers_;
  pid_t process_ = getpid();
  Clock::duration credit_ = kSpin;
  Clock::time_point rest_end_;
};

ThreadPool::ThreadPool(std::optional<std::size_t> threads) noexcept
    : threads_(threads ? std::max<std::size_t>(*threads, 1) : available_processors()) {}

ThreadPool::~ThreadPool() { forget_inherited_crew(); }

/// After a fork its threads do not exist and its lock may be held, so it cannot be destroyed.
void ThreadPool::forget_inherited_crew() noexcept {
  if (crew_ && crew_->inherited()) std::ignore = crew_.release();
}

void ThreadPool::run(std::size_t count, Task<std::size_t> task) noexcept {
  dispatch(count, task, nullptr);
}

void ThreadPool::run(std::size_t count, Task<std::size_t> task, Task<> waiting) noexcept {
  dispatch(count, task, &waiting);
}

void ThreadPool::dispatch(std::size_t count, Task<std::size_t> task,
                          const Task<>* waiting) noexcept {
  const bool taken = count > 1 && threads_ > 1 && !in_use_.exchange(true);
  if (taken) {
    forget_inherited_crew();
    try {
      if (!crew_) crew_ = std::make_unique<Crew>();
      crew_->hire(std::min(count, threads_) - 1);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer threads do the work
    }
  }
  if (taken && crew_ && (waiting != nullptr || !crew_->resting())) {
    crew_->run(count, task, waiting);
  } else {
    for (std::size_t index = 0; index < count; ++index) task(index);
  }
  if (taken) in_use_ = false;
}

}  // namespace worldfork
