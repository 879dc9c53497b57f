#include "infer/online.hpp"

#include "infer/counts.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/trace/density.hpp"

namespace worldfork {
namespace {

SmcOptions unwatched(SmcOptions options) {
  options.keep = options.filtered = Selector();
  options.rejuvenate = {};
  options.anchors = Selector::all();
  return options;
}

Selector watched(const SmcOptions& options) {
  const Selector reported = options.keep | options.filtered;
  return movable_sites(options).is_none() ? reported : reported | Selector::kind(SiteKind::Sample);
}

}  // namespace

/// The legs of a live model, as one model and as its population.
class Online::Relay final : public Model, public Population {
 public:
  Relay(Route& route, std::size_t lanes) : route_(route), lanes_(lanes) {}

  std::string_view engine() const override { return ""; }
  std::unique_ptr<Population> populate(const Launch& /*launch*/) const override {
    return std::make_unique<Relay>(route_, lanes_);
  }
  std::unique_ptr<Density> density() const override {
    fail(Cause::Unsupported, "a live model has no density");
  }

  std::size_t size() const override { return lanes_; }
  bool advance(const Step& step) override {
    return route_.leg != nullptr &&
           route_.leg->advance(
               {.policy = step.policy, .log_weight = step.log_weight, .sink = route_.journal});
  }
  void select(std::span<const Lane> ancestors) override {
    if (route_.leg == nullptr) return;
    route_.leg->select(ancestors);
    route_.selected = true;
    if (route_.journal != nullptr) {
      route_.journal->generations.back().parents.assign(ancestors.begin(), ancestors.end());
    }
  }
  std::unique_ptr<Population> fork(Key /*key*/) override {
    fail(Cause::Unsupported, "a live model forks only between pushes");
  }
  Returns returns() override { return {}; }
  std::string last_zero_weight() override {
    return route_.leg != nullptr ? route_.leg->last_zero_weight() : "an earlier push";
  }
  PopulationStats stats() const override { return {}; }

 private:
  Route& route_;
  std::size_t lanes_;
};

Online::Online(SmcOptions options, std::size_t lag, Key key)
    : options_(std::move(options)),
      unwatched_(unwatched(options_)),
      watch_(watched(options_)),
      key_(key),
      monitor_(options_),
      sweep_(Relay(route_, options_.particles), unwatched_, key, monitor_),
      history_(options_.particles, options_.keep, options_.filtered,
               lag == 0 && has_moves(options_) ? SIZE_MAX : lag, options_.limits.memory),
      journal_(options_.particles) {
  sweep_.advance();
  sweep_.save(balance_);
}

Launch Online::launch() {
  return {.size = options_.particles,
          .key = next_key(),
          .watch = watch_,
          .limits = options_.limits,
          .monitor = &monitor_};
}

void Online::run(Leg& leg) {
  begin(leg, key_.split(legs_).split(1));
  try {
    while (pass() && !leg.ended()) continue;
    if (sweep_.extinct()) {
      fail(Cause::ZeroWeight, "every one of the ", options_.particles,
           " particles has zero weight; the last lost it at ", leg.last_zero_weight());
    }
    check();
  } catch (...) {
    abandon();
    throw;
  }
  commit();
}

void Online::begin(Leg& leg, Key key) {
  const bool watching = !watch_.is_none();
  if (watching) journal_.restart();
  weights_.clear();
  route_ = {&leg, watching ? &journal_ : nullptr};
  sweep_.reseed(key);
}

bool Online::pass() {
  const bool at_barrier = sweep_.try_advance();
  reached_log_evidence_ = sweep_.log_evidence();
  if (!at_barrier) return false;
  if (!options_.filtered.is_none())
    weights_.emplace_back(sweep_.weights().begin(), sweep_.weights().end());
  if (route_.journal != nullptr) journal_.begin_generation();
  sweep_.resample_if_degenerate();
  return true;
}

void Online::check() const {
  if (route_.journal != nullptr) history_.check_addresses(journal_);
}

void Online::abandon() {
  route_ = {};
  sweep_.resume(balance_);
}

void Online::commit() {
  const Route route = std::exchange(route_, {});
  if (route.journal != nullptr) history_.add(legs_, journal_, weights_);
  sweep_.save(balance_);
  log_evidence_ = reached_log_evidence_;
  resampled_ = route.selected;
  missing_ += route.leg->missing();
  ++legs_;
}

Posterior Online::posterior(std::string engine, bool finished) {
  SmcOptions plain = unwatched_;
  plain.policy = {};  // it may name sites of later pushes
  Sweep still(Relay(route_, options_.particles), plain, key_, monitor_);
  still.resume(balance_);
  still.paths() = history_.paths();
  still.advance();
  std::optional<Filtered> filtered =
      history_.filtered(finished ? still.weights() : std::span<const double>());
  Posterior result = still.finish("online");
  result.engine = std::move(engine);
  result.evidence_estimate = log_evidence_;
  result.filtered = std::move(filtered);
  std::erase_if(result.stats,
                [](const auto& s) { return s.first != "particles" && s.first != "ess"; });
  result.stats["missing"] = counted(missing_);
  return result;
}

void Online::load(Saved saved) {
  legs_ = saved.legs;
  missing_ = saved.missing;
  resampled_ = saved.resampled;
  log_evidence_ = saved.log_evidence;
  balance_ = std::move(saved.balance);
  sweep_.resume(balance_);
  history_.load(std::move(saved.history));
}

}  // namespace worldfork
