#include "graph/lanes/population.hpp"

#include <algorithm>
#include <deque>
#include <numeric>
#include <utility>

#include "graph/lanes/mover.hpp"
#include "graph/lanes/runner.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::lanes {
namespace {

std::vector<Lane> all_lanes(std::size_t count) {
  std::vector<Lane> lanes(count);
  std::iota(lanes.begin(), lanes.end(), 0);
  return lanes;
}

/// Takes the columns of several cohorts, and hands them on one lane at a time, in order.
class Relay final : public Sink {
 public:
  void begin(std::span<const Lane> members) { members_ = members; }

  std::span<double> column(const Address& address, SiteKind kind, const Shape& shape,
                           DType dtype) override {
    const std::size_t index = columns_.size();
    for (std::size_t i = 0; i < members_.size(); ++i) entries_.push_back({members_[i], index, i});
    return columns_
        .emplace_back(Held{address, kind, shape, dtype, members_.size(),
                           std::vector<double>(shape.size() * members_.size())})
        .values;
  }
  void put(Lane lane, const Address& address, SiteKind kind, const Array& value) override {
    entries_.push_back({members_[lane], columns_.size(), 0});
    const auto elements = value.elements();
    columns_.push_back(
        {address, kind, value.shape(), value.dtype(), 1, {elements.begin(), elements.end()}});
  }

  void deliver(Sink& sink) {
    std::ranges::stable_sort(entries_, {}, &Entry::lane);
    for (const Entry& entry : entries_) {
      const Held& held = columns_[entry.column];
      Array value = Array::uninitialised(held.shape, held.dtype);
      for (std::size_t e = 0; double& x : value.fill_span()) {
        x = held.values[e++ * held.lanes + entry.position];
      }
      sink.put(entry.lane, held.address, held.kind, value);
    }
  }

 private:
  struct Held {
    Address address;
    SiteKind kind;
    Shape shape;
    DType dtype;
    std::size_t lanes;
    std::vector<double> values;
  };
  struct Entry {
    Lane lane;
    std::size_t column, position;
  };

  std::span<const Lane> members_;
  std::deque<Held> columns_;
  std::vector<Entry> entries_;
};

class LanePopulation final : public Population {
 public:
  LanePopulation(std::shared_ptr<Plans> plans, const Launch& launch, Incident last_zero = {})
      : plans_(std::move(plans)),
        launch_(launch),
        runner_(launch, std::move(last_zero)),
        mover_(plans_, launch),
        alive_(is_movable() ? launch.size : 0, true) {}

  std::size_t size() const override { return launch_.size; }

  bool advance(const Step& step) override {
    check(step);
    const bool stopped = advance_cohorts(step);
    for (std::size_t lane = 0; is_movable() && lane < step.log_weight.size(); ++lane) {
      alive_[lane] = alive_[lane] && step.log_weight[lane] > -kInfinity;
    }
    return stopped;
  }

  void revise(const Revision& revision) override {
    if (!is_movable()) return Population::revise(revision);
    check({.subset = revision.subset});
    std::vector<bool> chosen = revision.subset.empty() ? alive_ : std::vector<bool>(size());
    for (const Lane lane : revision.subset) chosen[lane] = alive_[lane];
    if (plan_) mover_.revise(*plan_, cohorts_, revision, chosen);
  }

  void paths(Sink& sink) override {
    if (!is_movable()) return Population::paths(sink);
    if (cohorts_.size() == 1) return mover_.paths(*plan_, cohorts_[0], sink);
    Relay relay;
    for (Cohort& cohort : cohorts_) {
      relay.begin(cohort.members);
      mover_.paths(*plan_, cohort, relay);
    }
    relay.deliver(sink);
  }

  void select(std::span<const Lane> ancestors) override {
    if (!plan_) start(true);
    if (cohorts_.size() == 1) {
      cohorts_[0].columns.select(ancestors);
    } else {
      select_parts(ancestors);
    }
    launch_.size = ancestors.size();
    if (!is_movable()) return;
    const std::vector<bool> parents = std::exchange(alive_, {});
    for (const Lane ancestor : ancestors) alive_.push_back(parents[ancestor]);
  }

  std::unique_ptr<Population> fork(Key key) override {
    Launch launch = launch_;
    launch.key = key;
    auto copy = std::make_unique<LanePopulation>(plans_, launch, runner_.last_zero());
    copy->plan_ = plan_;
    copy->alive_ = alive_;
    for (Cohort& cohort : cohorts_) {
      copy->cohorts_.push_back(
          {cohort.stage, cohort.columns.copy(all_lanes(cohort.columns.lanes())), cohort.members});
    }
    return copy;
  }

  bool converged(std::span<const double> /*log_weights*/) override {
    return cohorts_.size() == 1 && cohorts_[0].columns.all_shared();
  }

  Returns returns() override {
    if (!launch_.returns) fail(Cause::State, "the population was made without return values");
    if (!plan_) start(true);
    Returns result;
    std::size_t doubles = 0;
    for (std::size_t k = 0; const Expr& x : plans_->graph()->returns) {
      check_memory(doubles += size() * x.size(), launch_.limits.memory);
      Array leaf =
          Array::uninitialised(Shape{static_cast<std::int64_t>(size())} + x.shape(), x.dtype());
      for (Cohort& cohort : cohorts_) collect(cohort, x, plan_->schedule().returns()[k], leaf);
      result.leaves.push_back(std::move(leaf));
      if (launch_.monitor != nullptr) launch_.monitor->poll(size() * x.size());
      ++k;
    }
    return result;
  }

  std::string last_zero_weight() override {
    return plan_ ? runner_.last_zero().zero_weight(*plan_) : "";
  }

  PopulationStats stats() const override {
    PopulationStats stats = plans_->stats();
    stats.new_sites = runner_.sites_run();
    return stats;
  }

 private:
  bool is_movable() const { return !launch_.movable.is_none(); }

  bool advance_cohorts(const Step& step) {
    if (!plan_) start(!step.to_end || !step.subset.empty());
    const bool whole = step.subset.empty() || step.subset.size() == size();
    if (whole && cohorts_.size() == 1) return runner_.advance(*plan_, cohorts_[0], step, size());

    std::vector<bool> chosen(size(), whole);
    for (const Lane lane : step.subset) chosen[lane] = true;
    split(chosen);
    Relay relay;
    bool stopped = false;
    for (Cohort& cohort : cohorts_) {
      if (chosen[cohort.members[0]]) stopped |= advance_part(cohort, step, relay);
    }
    if (step.sink != nullptr) relay.deliver(*step.sink);
    return stopped;
  }

  void check(const Step& step) const {
    if (step.policy != nullptr && step.policy->kernel) {
      fail(Cause::Unsupported,
           "a site kernel needs concrete values, which the graph engine lacks: use the worlds "
           "engine");
    }
    const bool terms =
        !step.log_prior.empty() || !step.log_likelihood.empty() || !step.log_proposal.empty();
    if (terms && !launch_.densities)
      fail(Cause::Option, "the population was made without densities");
    for (const auto span :
         {step.log_weight, step.log_prior, step.log_likelihood, step.log_proposal}) {
      if (span.empty() || span.size() == size()) continue;
      fail(Cause::Option, "a population of ", size(), " was given ", span.size(), " log weights");
    }
    if (step.subset.empty()) return;
    if (step.subset.back() >= size() ||
        std::ranges::adjacent_find(step.subset, std::greater_equal()) != step.subset.end()) {
      fail(Cause::Option, "a subset must list lanes below ", size(), " in increasing order");
    }
  }

  /// A population that goes straight to its end needs no stage boundary at its barriers.
  void start(bool barriers) {
    const std::vector<Site>& sites = plans_->graph()->sites;
    Needs needs{std::vector<bool>(sites.size()), launch_.densities, barriers, is_movable(),
                launch_.returns};
    for (std::size_t i = 0; i < sites.size() && !launch_.watch.is_none(); ++i) {
      const SiteKind kind = sites[i].kind;
      needs.watched[i] =
          is_watchable(kind, launch_.observations) && launch_.watch(sites[i].address, kind);
    }
    plan_ = plans_->plan(needs);
    cohorts_.push_back(
        {0,
         Columns(plan_->schedule().slots(), size(), launch_.limits.memory, launch_.executor()),
         {}});
  }

  /// Divides each cohort that has both chosen lanes and others.
  void split(const std::vector<bool>& chosen) {
    if (cohorts_.size() == 1) cohorts_[0].members = all_lanes(size());
    for (std::size_t k = 0, count = cohorts_.size(); k < count; ++k) {
      Cohort& cohort = cohorts_[k];
      std::array<std::vector<Lane>, 2> positions, members;
      for (Lane i = 0; const Lane lane : cohort.members) {
        positions[chosen[lane] ? 1 : 0].push_back(i++);
        members[chosen[lane] ? 1 : 0].push_back(lane);
      }
      if (members[0].empty() || members[1].empty()) continue;
      Cohort part{cohort.stage, cohort.columns.copy(positions[1]), std::move(members[1])};
      cohort.columns.select(positions[0]);
      cohort.members = std::move(members[0]);
      cohorts_.push_back(std::move(part));
    }
  }

  bool advance_part(Cohort& cohort, const Step& step, Relay& relay) {
    constexpr std::array kSpans{&Step::log_weight, &Step::log_prior, &Step::log_likelihood,
                                &Step::log_proposal};
    relay.begin(cohort.members);
    Step part{.policy = step.policy, .to_end = step.to_end, .sink = step.sink ? &relay : nullptr};
    std::array<std::vector<double>, kSpans.size()> values;
    for (std::size_t k = 0; k < kSpans.size(); ++k) {
      if ((step.*kSpans[k]).empty()) continue;
      for (const Lane lane : cohort.members) values[k].push_back((step.*kSpans[k])[lane]);
      part.*kSpans[k] = values[k];
    }
    const bool stopped = runner_.advance(*plan_, cohort, part, size());
    for (std::size_t k = 0; k < kSpans.size(); ++k) {
      for (std::size_t i = 0; i < values[k].size(); ++i) {
        (step.*kSpans[k])[cohort.members[i]] = values[k][i];
      }
    }
    return stopped;
  }

  void select_parts(std::span<const Lane> ancestors) {
    if (ancestors.empty() || std::ranges::max(ancestors) >= size()) {
      fail(Cause::Option, "the ancestors must be one or more lanes below ", size());
    }
    std::vector<std::pair<std::size_t, Lane>> where(size());
    for (std::size_t k = 0; k < cohorts_.size(); ++k) {
      for (Lane i = 0; const Lane lane : cohorts_[k].members) where[lane] = {k, i++};
      cohorts_[k].members.clear();
    }
    std::vector<std::vector<Lane>> positions(cohorts_.size());
    for (Lane lane = 0; const Lane ancestor : ancestors) {
      const auto [k, position] = where[ancestor];
      cohorts_[k].members.push_back(lane++);
      positions[k].push_back(position);
    }
    for (std::size_t k = 0; k < cohorts_.size(); ++k) {
      if (!positions[k].empty()) cohorts_[k].columns.select(positions[k]);
    }
    std::erase_if(cohorts_, [](const Cohort& cohort) { return cohort.members.empty(); });
    if (cohorts_.size() == 1) cohorts_[0].members.clear();
  }

  /// Fills the cohort's rows of `leaf` with the returned value `x`; NaN if it has not finished.
  void collect(Cohort& cohort, const Expr& x, std::optional<Slot> slot, Array& leaf) const {
    const bool finished = cohort.stage == plan_->schedule().stages();
    const Source from = !slot      ? Source{x.array().data(), 0}
                        : finished ? cohort.columns.read(*slot)
                                   : Source{};
    const std::size_t size = x.size();
    double* rows = leaf.fill_span().data();
    for (std::size_t i = 0; i < cohort.columns.lanes(); ++i) {
      double* to = rows + (cohort.members.empty() ? i : cohort.members[i]) * size;
      for (std::size_t e = 0; e < size; ++e) {
        to[e] = from.data == nullptr ? kNaN : from.data[from.stride == 0 ? e : e * from.stride + i];
      }
    }
  }

  std::shared_ptr<Plans> plans_;
  Launch launch_;
  Runner runner_;
  Mover mover_;
  std::vector<bool> alive_;     // of movable lanes
  std::shared_ptr<Plan> plan_;  // chosen by the first call that needs it
  std::vector<Cohort> cohorts_;
};

}  // namespace

std::unique_ptr<Population> populate(std::shared_ptr<Plans> plans, const Launch& launch) {
  if (launch.size == 0) fail(Cause::Option, "a population needs at least one lane");
  if (const std::vector<Site>& sites = plans->graph()->sites; sites.size() > launch.limits.sites) {
    const Site& site = sites[launch.limits.sites];
    fail(Cause::Limit, describe(site.address, site.location), ": a run has more than ",
         launch.limits.sites, " sites; raise the limit sites");
  }
  return std::make_unique<LanePopulation>(std::move(plans), launch);
}

}  // namespace worldfork::lanes
