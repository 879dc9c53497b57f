// The worlds engine: runs, their sites and their forks. Populations and sessions drive it.
//
// Its own errors never pass through a model, which might swallow them: the run is suspended and
// abandoned, and the error is thrown from `proceed`. After a suspension the run in progress may be
// a copy of the one that was suspended, so nothing here keeps a reference to it across one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "random/enclosure.hpp"
#include "savepoint/track.hpp"
#include "trace/worlds/collector.hpp"
#include "trace/worlds/run.hpp"
#include "worldfork/trace/population.hpp"

namespace worldfork::worlds {

/// Steers runs for Markov moves. It hears of no site that is replayed.
class Director {
 public:
  virtual ~Director() = default;
  /// Before a site is passed. Nothing leaves it to the policy.
  virtual std::optional<Decision> choose(const Site& site, Place& place, const World& world) = 0;
  /// After it, unless it ended the run.
  virtual void decided(const Site& site, const Decision& decision) = 0;
  /// Whether `scored` may stand for both calls, at an observation or a factor that no rule covers.
  virtual bool takes_scores() const { return false; }
  virtual void scored(Place& /*place*/, double /*log_likelihood*/, bool /*barrier*/) {}
  /// Whether the run stops at the barrier that it has just passed.
  virtual bool pauses() const = 0;
  /// Hears `Runtime::next_key`. True stops the run, which later goes on with `key()`.
  virtual bool reach_key(std::size_t next, std::size_t keys, const World& world) = 0;
  virtual std::size_t key() const = 0;
};

/// How runs proceed, until further notice.
struct Mode {
  const Policy* policy = nullptr;
  bool to_end = false;      ///< Pass every barrier.
  bool densities = false;   ///< Fill all of `Terms`.
  bool traced = false;      ///< Keep each run's `Trace`.
  bool collecting = false;  ///< Give watched values to the collector.
  bool gathering = false;   ///< Let runs stop as `Waiting`.
  /// The sites before which a run stops. It may be empty.
  std::function<bool(const Site&)> stops_at;
  Director* director = nullptr;
};

/// What the sites of one `proceed` added, besides the weight.
struct Terms {
  double log_prior = 0;
  double log_likelihood = 0;
  double log_proposal = 0;
};

constexpr bool is_scored(SiteKind kind) {
  return kind == SiteKind::Observe || kind == SiteKind::Factor;
}

/// A scalar site with no proposal or mask, known by the fingerprint of its address.
struct PlainSite {
  SiteKind kind;
  const Law* law = nullptr;
  double value = 0;  ///< The datum, the log weight or the recorded value.
  DType dtype = DType::Real;
  bool barrier = false;
  std::uint64_t fingerprint = 0;
};

/// Where a run may be suspended, to be forked there.
enum class Stops : std::uint8_t { Nowhere, AtBarriers, Anywhere };

class Engine final : public Shortcut, private Enclosure {
 public:
  /// `monitor` may be null. Every run must be destroyed before the engine.
  Engine(std::shared_ptr<const Program> program, Selector watch, const Limits& limits,
         Monitor* monitor);

  void configure(Mode mode);
  /// A run in a world from the canon. It splits the wallet of `sibling`, if there is one.
  std::unique_ptr<Run> create(Key key, const Run* sibling = nullptr);
  /// Runs with equal shares of the budget. Run `i` draws from `keys.split(i)`.
  std::vector<std::unique_ptr<Run>> create_all(std::size_t count, Key keys);

  /// Runs a fresh or suspended run to its next stop, and returns the log weight that it gained.
  /// `rule`, if any, decides the site at which it waits. After an exception the run has ended.
  [[gnu::always_inline]] double proceed(Run& run, Lane lane, const Rule* rule = nullptr) {
    if (anchoring_ && mode_.director == nullptr) [[unlikely]] {
      anchor(run);
    }
    const std::uint64_t before = run.world.cursor.tally.events;
    lane_ = lane;
    if (budget_ != nullptr) [[unlikely]] {
      fund(run);
    }
    if (pinning_) [[unlikely]] {
      follow_pins();
    }
    go(run, rule);
    new_events_ += run.world.cursor.tally.events - before;
    return log_weight_;
  }
  /// The terms since the last call.
  Terms take_terms() { return std::exchange(terms_, {}); }

  /// An independent run at the same point, whose draws come from `key`. `spare` is null, or a run
  /// to abandon, whose memory may be used again.
  std::unique_ptr<Run> fork(const Run& parent, Key key, std::unique_ptr<Run> spare = nullptr);
  /// A run that waits where one did at `point`, and whose draws come from `key`. If it can be
  /// copied there, `point` gets that copy as its anchor.
  std::unique_ptr<Run> rewind(World& point, Key key);
  /// Keeps a copy of a suspended run for later replays to start from, if it can be copied.
  void anchor(Run& run);
  /// Replays a suspended or finished run alone. A difference is an error.
  void audit(const Run& run);
  /// Whether audits so far have cost little, next to the runs themselves.
  bool can_afford_audit() const { return audits_ < 4 || audited_events_ <= new_events_ / 16; }
  void abandon(Run& run) noexcept;

  /// While it is set, runs only repeat what has been paid for, and are not charged.
  void set_checking(bool checking) { checking_ = checking; }
  Canon* canon() const { return canon_.get(); }
  /// The model's code is not to run twice: there are no audits, and a fork that would replay fails.
  void forbid_replay() { replays_ = false; }

  /// Whether the effect in progress may call `wait_for_others`.
  bool can_wait() const { return mode_.gathering && in_effect_ && !abandoning_; }
  /// Returns once every other run of the step has stopped, so that they can share an outside call.
  void wait_for_others();

  /// Calls `pass(lanes, held)` for `lanes`, and again for those that it leaves `Waiting` and lists
  /// in `held`, until there are none. Returns whether any pass returned true.
  template <class Pass>
  bool in_rounds(std::span<const Lane> lanes, const Pass& pass) {
    std::vector<Lane> held;
    bool any = pass(lanes, held);
    if (held.empty()) return any;
    while (!held.empty()) any |= pass(std::exchange(held, {}), held);
    collector_.sort_by_lane();
    return any;
  }

  Stops stops() const {
    if (replaying() || mode_.director != nullptr || mode_.stops_at) return Stops::Anywhere;
    return mode_.to_end ? Stops::Nowhere : Stops::AtBarriers;
  }
  /// Whether the run in progress is suspended only to be abandoned.
  bool ending() const { return fault_ != nullptr || world().status == Status::Ended; }
  /// Whether it is worth offering a `PlainSite`.
  bool takes_plain(SiteKind kind) const {
    return !replaying() && (directs_scores_ ? is_scored(kind) : !sees_every_site());
  }
  /// False if nothing has happened, and the site must be offered in full.
  bool offer(const PlainSite& site);

  /// Whether a model is executing.
  bool busy() const { return run_ != nullptr; }
  /// Numbers an address that may not have been reached yet.
  Place& place(const Address& address, SiteKind kind = SiteKind::Sample);
  /// Lets the watched sites include observations.
  void watch_observations() { observations_ = true; }
  Collector& collector() { return collector_; }
  Pool& pool() { return pool_; }
  Monitor& monitor() { return monitor_; }
  const Limits& limits() const { return limits_; }
  std::string last_zero_weight() const;
  /// With `of_forks`, the warnings cover the cost of forks.
  PopulationStats stats(bool of_forks = true) const;

  Expr visit(Site site) override;
  std::int64_t occurrence(const Address& place) override;
  std::any effect(const std::function<std::any()>& action, const Location& location) override;
  std::uint64_t random_word() override;
  const Store& store() override { return world().store; }
  Store& writable_store() override;
  void spend(std::span<const Amount> amounts) override;
  double balance(std::string_view currency) override;
  std::size_t next_key(std::size_t next, std::size_t keys) override;

  bool knows(std::uint64_t fingerprint) const override { return places_.contains(fingerprint); }
  bool admit(std::uint64_t fingerprint, SiteKind kind, const Address& address,
             const Location& location) override;
  void offer(Site site) override { offer_in_place(site); }
  /// It may take the site's contents.
  void offer_in_place(Site& site);
  void settle() override;
  const Expr& answer() const override { return answer_; }
  void fault(std::exception_ptr error) override;

 private:
  static constexpr std::uint64_t kNever = ~std::uint64_t{0};
  /// Interpreted code may have waited for anything since its last site, so the clock is always
  /// read.
  static constexpr std::size_t kInterpretedWork = 1'000'000;

  // Driving a run: engine.cpp.
  void enter(Run& run) {
    run_ = &run;
    cursor_ = &run.world.cursor;
    coroutine_ = run.coroutine.get();
    log_weight_ = 0;
  }
  [[gnu::always_inline]] void go(Run& run, const Rule* rule) {
    enter(run);
    bool suspended = true;
    try {
      if (run.world.status == Status::AtBarrier || prepare(run, rule)) {
        // Another language nests its samplers in its own way.
        const Enclosure::Scope scope(native_ ? this : nullptr);
        suspended =
            native_ ? static_cast<NativeCoroutine*>(coroutine_)->resume() : coroutine_->resume();
      }
    } catch (...) {
      if (fault_ == nullptr) fault_ = std::current_exception();
    }
    if (!suspended || fault_ != nullptr || run.world.status == Status::Ended) [[unlikely]] {
      conclude(run);
    }
    run_ = nullptr;
  }
  /// Starts a fresh run, or decides the site at which one waits. False if it must stay suspended.
  bool prepare(Run& run, const Rule* rule);
  void conclude(Run& run);
  /// Restores what `expect` and `weigh` heed.
  void set_stops();
  /// Sends every site of a lane that takes the policy's pins the long way.
  void follow_pins();
  World& world() const;
  void note_sampler() override { nests_sampler_ = true; }
  std::uint64_t inner_seed() override { return random_word(); }
  template <class Action>
  void guarded(const Action& action) {
    if (fault_ != nullptr || abandoning_) return;
    try {
      action();
    } catch (...) {
      fault(std::current_exception());
    }
  }

  /// Settles a run's share. One with no wallet, such as a proposal, gets the reserve.
  void fund(Run& run) const;

  // Deciding sites: sites.cpp.
  Place& place_of(std::uint64_t fingerprint, SiteKind kind, const Address& address,
                  const Location& location);
  void pass(Place& place);
  void check_count(const Address& address, const Location& location) const;
  void check_collector(const Place& place) const;
  bool sees_every_site() const {
    return mode_.densities || mode_.traced || mode_.stops_at || mode_.director != nullptr;
  }
  bool is_plain(const Place& place) const;
  bool is_ruled(const Place& place) const;
  /// Whether a site there may take a shortcut.
  bool has_ticket(Place& place, std::uint64_t fingerprint);
  Decision choose(const Site& site, const Rule* rule, bool& drawn);
  void decide_site(const Site& site, const Rule* rule);
  /// After a site: stops the run if it is a barrier that is not to be passed.
  void leave(bool barrier) {
    if (barrier && cursor_->tally.events >= first_pause_) must_suspend_ = true;
  }
  void note(double value, DType dtype) override;

  // Forks and replay: replay.cpp.
  bool replaying() const { return goal_ != nullptr; }
  std::unique_ptr<Run> copy(const Run& parent, std::unique_ptr<Run> spare);
  [[gnu::noinline]] std::unique_ptr<Run> rebuild(const World& from);
  /// Brings a fresh run, or a copy of its anchor, to where `original` stands.
  void replay(Run& replica, const World& original);
  void repeat_site(const Site& site);
  const Mark::Effect& repeat_effect(const Location& location);
  void verify(const Tally& recorded) const;

  Pool pool_;
  std::shared_ptr<const Program> program_;
  std::shared_ptr<Canon> canon_;
  Budget* budget_;
  Selector watch_;
  bool observations_ = false;
  Limits limits_;
  Monitor own_monitor_;
  Monitor& monitor_;
  Spawn spawn_;
  bool native_ = false;  // whether it makes `NativeCoroutine`s, which are resumed inline
  Mode mode_;
  bool directs_scores_ =
      false;              // whether its director `takes_scores`, and nothing else must see them
  bool pinning_ = false;  // whether its policy has pins
  bool pinned_ = false;   // whether the lane in progress takes them
  std::uint64_t policies_ = 0;
  Places places_;
  Collector collector_;

  // Of the run in progress.
  Run* run_ = nullptr;
  Lane lane_ = 0;
  Terms terms_;
  Expr answer_;
  std::exception_ptr fault_;
  bool must_suspend_ = false;
  bool in_effect_ = false;
  bool abandoning_ = false;

  // Of the replay in progress.
  std::vector<const Mark*> script_;
  std::size_t next_mark_ = 0;
  const Mark* goal_ = nullptr;  // the next fork
  bool auditing_ = false;
  bool checking_ = false;

  bool replays_ = true;
  bool nests_sampler_ = false;
  bool anchoring_ = false;  // from the first fork that had to replay
  std::string obstacle_;    // why that was
  std::optional<Site> zero_weight_site_;
  std::size_t most_missing_ = 0;
  std::size_t new_events_ = 0;
  std::size_t replayed_events_ = 0;
  std::size_t audited_events_ = 0;
  std::size_t audits_ = 0;
};

/// Whether two figures are equal, but for rounding.
bool alike(double a, double b);
/// What a replay compares at a site that has `value`.
double figure_of(const Site& site, const Expr& value);

}  // namespace worldfork::worlds
