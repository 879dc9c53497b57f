// Spreading a loop over threads. This header compiles without exceptions.
#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <type_traits>

namespace worldfork {

/// A reference to a callable, which must outlive it. Making one allocates nothing.
template <class... Arguments>
class Task {
 public:
  template <std::invocable<Arguments...> F>
    requires(!std::same_as<F, Task>)
  Task(const F& function)
      : function_(&function), call_([](const void* callable, Arguments... arguments) {
          (*static_cast<const F*>(callable))(arguments...);
        }) {}

  void operator()(Arguments... arguments) const { call_(function_, arguments...); }

 private:
  const void* function_;
  void (*call_)(const void*, Arguments...);
};

/// Threads to run on. Implement it to lend the library those of your own scheduler.
class Executor {
 public:
  virtual ~Executor() = default;
  /// How many tasks it can run at once, with the calling thread's. It is at least 1, and constant.
  virtual std::size_t concurrency() const noexcept = 0;
  /// Calls `task(0)` on this thread and `task(1)` to `task(count - 1)` on any, and returns when all
  /// have. Tasks never throw or wait for each other, so running them in turn is correct.
  virtual void run(std::size_t count, Task<std::size_t> task) noexcept = 0;
};

/// The processors that this thread may run on.
std::size_t available_processors() noexcept;

/// Threads that start at the first call that needs them, and end with the pool. Later calls
/// allocate nothing. A call runs on its own thread alone while another is under way, and for a
/// while after helpers have kept a caller waiting, as they do on a busy machine. In a forked child
/// it starts new threads.
class ThreadPool final : public Executor {
 public:
  /// `threads` counts the calling one; by default it is the processors available.
  explicit ThreadPool(std::optional<std::size_t> threads = {}) noexcept;
  ~ThreadPool() override;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  std::size_t concurrency() const noexcept override { return threads_; }
  void run(std::size_t count, Task<std::size_t> task) noexcept override;
  /// For long tasks: it always uses its helpers, and while it waits for them it calls `waiting`,
  /// which must not throw, about every 50 ms.
  void run(std::size_t count, Task<std::size_t> task, Task<> waiting) noexcept;

 private:
  class Crew;
  void dispatch(std::size_t count, Task<std::size_t> task, const Task<>* waiting) noexcept;
  void forget_inherited_crew() noexcept;

  std::size_t threads_;
  std::atomic<bool> in_use_ = false;
  std::unique_ptr<Crew> crew_;
};

/// How many threads a loop of about `work` nanoseconds is worth: one if it is short, or if there is
/// no executor.
inline std::size_t workers_for(const Executor* executor, std::size_t work) noexcept {
  constexpr std::size_t kLeastWorkEach = 16'000;
  if (executor == nullptr || work < 2 * kLeastWorkEach) return 1;
  const std::size_t worth = work / kLeastWorkEach, most = executor->concurrency();
  return worth < most ? worth : most;
}

/// Calls `body(part, worker)` for each part below `parts`, on up to `workers` threads. Calls with
/// one `worker` never overlap, so it can index scratch memory; worker 0 is the calling thread. Each
/// worker begins with its own stretch of parts, and then helps the others. If parts throw, later
/// ones may be left out, and the exception of the earliest goes on.
void for_each_part(Executor* executor, std::size_t workers, std::size_t parts,
                   Task<std::size_t, std::size_t> body);

}  // namespace worldfork
