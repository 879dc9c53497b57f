#include "trace/pilot.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "worldfork/core/error.hpp"
#include "worldfork/savepoint/native.hpp"

namespace worldfork {
namespace {

constexpr std::size_t kSitesPerTurn = 4096;
constexpr std::size_t kTurnWork = 1'000'000;

class NativePilot final : public Runtime {
 public:
  explicit NativePilot(std::size_t limit) : pilot(limit, limit) {}

  Expr visit(Site site) override {
    const auto frame = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
    top_ = std::max(top_, frame);
    std::optional<Expr> value;
    if (top_ - frame < kStackBytes / 2) value = pilot.pass(std::move(site));
    ended = ended || !value;
    if (ended || ++sites_ % kSitesPerTurn == 0) run->suspend();
    return std::move(value).value_or(Expr());
  }
  std::any effect(const std::function<std::any()>& /*action*/,
                  const Location& /*location*/) override {
    ended = true;
    run->suspend();
    return {};
  }
  std::uint64_t random_word() override { return pilot.simulation.random_word(); }
  const Store& store() override { return pilot.simulation.store(); }
  Store& writable_store() override { return pilot.simulation.writable_store(); }

  /// False once the run has ended.
  bool take_turn() noexcept {
    try {
      return run->resume() && !ended;
    } catch (...) {
      return false;  // inference reports what it meets itself
    }
  }

  Pilot pilot;
  Coroutine* run = nullptr;
  bool ended = false;

 private:
  std::uintptr_t top_ = 0;
  std::size_t sites_ = 0;
};

}  // namespace

std::optional<Expr> Pilot::pass(Site site) {
  if (++sites_ > limit_) beyond_limit_ = describe(site.address, site.location);
  barriers_ += site.barrier ? 1 : 0;
  if (sites_ > limit_ || sites_ / (barriers_ + 1) > gap_) return {};
  if (site.kind == SiteKind::Sample) return simulation.visit(std::move(site));
  if (log_density(site, site.value).item() > -kInfinity) return site.value;
  return {};
}

void Pilot::conclude() const {
  if (beyond_limit_.empty()) return;
  fail(Cause::Limit, beyond_limit_, ": a run has more than ", limit_,
       " sites; if the model does end, raise the limit `sites`");
}

void refuse_endless(const Program& program, const Limits& limits, Monitor& monitor) {
  NativePilot runtime(limits.sites);
  const Spawn spawn = program.open(runtime, limits);
  const std::unique_ptr<Coroutine> run = spawn();
  const auto abandon = [](Coroutine* coroutine) { coroutine->abandon(); };
  const std::unique_ptr<Coroutine, decltype(abandon)> running(run.get(), abandon);
  runtime.run = run.get();
  while (runtime.take_turn()) monitor.poll(kTurnWork);
  runtime.pilot.conclude();
}

}  // namespace worldfork
