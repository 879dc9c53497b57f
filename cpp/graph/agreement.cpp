// The graph is evaluated at the values of a concrete run, site by site. A difference counts unless
// rounding explains it, or the run has failed on the graph too and another run agrees throughout.
#include "worldfork/graph/agreement.hpp"

#include <algorithm>
#include <array>

#include "dist/alike.hpp"
#include "graph/trial_values.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/substitution.hpp"
#include "worldfork/trace/guard.hpp"

namespace worldfork {
namespace {

/// Loose enough for data in single precision, which NumPy computes with as such.
constexpr double kTolerance = 1e-5;
/// The relative change of the latents that shows how far rounding can move a result.
constexpr double kNudge = 1e-12;
/// Runs are made until they have had this much work, in operations, within these counts.
constexpr std::size_t kWork = 20'000;
constexpr std::size_t kWorkPerSite = 10;
constexpr std::size_t kWorkPerCall = 4'000;
constexpr std::size_t kElementsPerWork = 10;
constexpr std::size_t kFewestRuns = 2;
constexpr std::size_t kMostRuns = 24;
constexpr std::array kSpreads{Spread::Wide, Spread::Tame, Spread::Wide, Spread::Plain};
constexpr const char* kCure =
    "it must depend on its arguments and sites alone, not on a counter, a buffer, a clock, a "
    "random generator or the type of a latent";

/// Differences below the tolerance times `scale` never count.
bool close(const Expr& a, const Expr& b, double scale = 1) {
  if (a.shape() != b.shape()) return false;
  return std::ranges::equal(a.array().elements(), b.array().elements(), [&](double x, double y) {
    if (!std::isfinite(x) || !std::isfinite(y)) return x == y || (x != x && y != y);
    return abs(x - y) <= kTolerance * (abs(x) + scale);
  });
}

bool same_parameters(const Law& a, const Law& b) {
  return alike(a, b, [](const Expr& x, const Expr& y) { return close(x, y, 0); });
}

/// Of two concrete sites at one address, with their values.
bool same_terms(const Site& a, const Site& b) {
  if (a.missing != b.missing && (!a.present || !b.present)) return false;
  const bool same_data = close(a.value, b.value, a.law ? 0 : 1);
  if (!a.law) return same_data;
  const auto same_law = [&](const Law& p, const Law& q) {
    return same_parameters(p, q) || (p && q && close(p.log_prob(a.value), q.log_prob(a.value)));
  };
  if (!same_law(a.proposal, b.proposal)) return false;
  if (same_data && same_parameters(a.law, b.law) &&
      close(a.present.value_or(true), b.present.value_or(true))) {
    return true;
  }
  return close(log_density(a, a.value), log_density(b, b.value));
}

/// An unnamed site counts the run's visits to its line, and a recording counts those of every arm.
/// That does not matter for a site with no value to look up.
bool same_place(const Site& site, const Site& recorded) {
  if (site.address == recorded.address) return true;
  if (site.kind != SiteKind::Factor && site.kind != SiteKind::Observe) return false;
  const std::string line = text(':', site.location.line);
  return site.address.family() == recorded.address.family() &&
         std::ranges::any_of(site.address.parts(), [&](const Part& part) {
           return part.is_word() && part.word().ends_with(line);
         });
}

bool has_failed(const Site& site) {
  if (site.kind == SiteKind::Deterministic) return false;
  return parameters_valid(site).item() == 0 || !std::isfinite(log_density(site, site.value).item());
}

Site evaluated(const Site& site, Substitution& values) {
  Site concrete = map(site, std::ref(values));
  if (site.kind == SiteKind::Sample) concrete.value = values(site.value);
  return concrete;
}

/// One concrete run beside the graph.
class Trial final : public Interpreter {
 public:
  Trial(const Graph& graph, Spread spread, Key key)
      : graph_(graph), spread_(spread), rng_(key), values_(graph.tape) {}

  Expr visit(Site site) override {
    if (!stopped_) compare(site);
    if (stopped_) fail(Cause::Recording, "the run that checks the recording has ended");
    return site.value;
  }

  void finish(const Ending& ending) {
    if (stopped_) return;
    skip_unreached();
    if (ending.error)
      return differ(text("fails with ", *ending.error, " where its recording does not"));
    if (next_ < graph_.sites.size()) return differ(text("ends before ", name(graph_.sites[next_])));
    const auto same_returns = [&](const std::vector<Expr>& returns) {
      return std::ranges::equal(returns, graph_.returns, [&](const Expr& x, const Expr& recorded) {
        return close(x, values_(recorded));
      });
    };
    if (same_returns(ending.returns)) return;
    std::vector<Expr> nearby(graph_.returns.size());
    std::ranges::transform(graph_.returns, nearby.begin(), nudged());
    if (same_returns(nearby)) differ("returns another value than its recording");
  }

  bool agreed() const { return !stopped_; }
  /// Empty if there is none, or rounding explains it.
  const std::string& difference() const { return difference_; }

  /// Whether the graph, at these values, fails or loses all weight. A run that threw is continued
  /// on the graph alone, where a failure shows only at the next site that uses its result.
  bool graph_fails(bool to_end) {
    const std::size_t end = to_end ? graph_.sites.size() : std::min(next_ + 1, graph_.sites.size());
    for (std::size_t i = 0; i < end; ++i) {
      const Site& site = graph_.sites[i];
      if (site.kind == SiteKind::Sample && i >= bound_) {
        values_.bind(site.value.node(), trial_value(map(site, std::ref(values_)), spread_, rng_));
      }
      if (!is_reached(site)) continue;
      const Site concrete = evaluated(site, values_);
      if (has_failed(concrete) || (to_end && !is_finite(concrete.value))) return true;
    }
    if (to_end && solver_fails()) return true;
    return end == graph_.sites.size() && std::ranges::any_of(graph_.returns, [&](const Expr& x) {
             return !is_finite(values_(x));
           });
  }
  bool threw(const Ending& ending) const { return ending.error && !interrupted_; }

 private:
  static std::string name(const Site& site) { return describe(site.address, site.location); }
  static bool is_finite(const Expr& x) {
    return std::ranges::all_of(x.array().elements(), [](double e) { return std::isfinite(e); });
  }

  /// On plain numbers a solver throws, even if the model would use none of what it did not reach.
  bool solver_fails() {
    for (NodeId id = 0; id < graph_.tape->size(); ++id) {
      const Node& node = (*graph_.tape)[id];
      if (node.op != Op::Call && node.op != Op::Cholesky) continue;
      if (!is_finite(values_(Expr(graph_.tape, id, {node.size})))) return true;
    }
    return false;
  }

  void differ(const std::string& difference, const char* cure = kCure) {
    stopped_ = true;
    difference_ = text("run on plain numbers, the model ", difference, "; ", cure);
  }
  void give_up() { stopped_ = true; }

  void skip_unreached() {
    for (; next_ < graph_.sites.size(); ++next_) {
      const Site& site = graph_.sites[next_];
      if (!is_guard(site) && is_reached(site)) return;
      if (site.kind != SiteKind::Sample) continue;
      values_.bind(site.value.node(), Array::full(site.shape, 0));
      bound_ = next_ + 1;
    }
  }
  bool is_reached(const Site& site) { return !site.reached || values_(*site.reached).item() != 0; }

  void compare(Site& site) {
    skip_unreached();
    interrupted_ = true;
    if (next_ == graph_.sites.size())
      return differ(text("reaches ", name(site), ", which its recording lacks"));
    const Site& recorded = graph_.sites[next_];
    if (!same_place(site, recorded) || site.kind != recorded.kind || site.shape != recorded.shape ||
        (site.barrier != recorded.barrier && !recorded.reached)) {
      return differ(text("reaches ", name(site), " of shape ", site.shape,
                         " where its recording has ", name(recorded), " of shape ",
                         recorded.shape));
    }
    if (site.kind == SiteKind::Sample) {
      site.value = trial_value(site, spread_, rng_);
      values_.bind(recorded.value.node(), site.value);
      bound_ = next_ + 1;
    }
    const Site expected = evaluated(recorded, values_);
    if (!same_terms(site, expected)) {
      Substitution nearby = nudged();
      if (!same_terms(expected, evaluated(recorded, nearby))) return give_up();
      if (site.missing != expected.missing) {
        return differ(
            text("finds missing data at ", name(site), " in a value computed from latents"),
            "observe the data themselves, or pass a mask");
      }
      return differ(text("differs from its recording at ", describe(site)));
    }
    ++next_;
    if (has_loops_ && (has_failed(expected) || loops_for_ever())) return give_up();
    interrupted_ = false;
  }

  /// Whether the model, let go from here, would enter a loop that the graph cannot leave.
  bool loops_for_ever() {
    const std::size_t first = next_;
    skip_unreached();
    return std::ranges::any_of(
        std::span(graph_.sites).subspan(first, next_ - first),
        [&](const Site& site) { return is_loop_guard(site) && values_(site.value).item() != 0; });
  }

  Substitution nudged() {
    Substitution nearby(graph_.tape);
    for (const Site& site : std::span(graph_.sites).first(bound_)) {
      if (site.kind != SiteKind::Sample) continue;
      const Expr value = values_(site.value);
      const Expr change = 1 + kNudge * Noise(rng_, site.shape).uniform();
      nearby.bind(site.value.node(), value.dtype() == DType::Real ? value * change : value);
    }
    return nearby;
  }

  const Graph& graph_;
  bool has_loops_ = std::ranges::any_of(graph_.sites, is_loop_guard);
  Spread spread_;
  Rng rng_;
  Substitution values_;
  std::size_t next_ = 0;   // the site of the graph to compare
  std::size_t bound_ = 0;  // the samples before this site have values
  bool stopped_ = false;
  bool interrupted_ = false;  // the model was stopped from inside a site
  std::string difference_;
};

}  // namespace

Expr PlainRun::visit(Site site) {
  if (site.kind == SiteKind::Sample) site.value = trial_value(site, Spread::Plain, rng_);
  if (sites_left_ == 0 || has_failed(site)) fail(Cause::Recording, "the plain run has ended");
  --sites_left_;
  return site.value;
}

void check_agreement(const Graph& graph, const ConcreteRun& run) {
  std::size_t work = graph.sites.size() * kWorkPerSite + 1;
  for (NodeId id = 0; id < graph.tape->size(); ++id) {
    const Node& node = (*graph.tape)[id];
    work += node.op == Op::Call ? kWorkPerCall : 1 + node.size / kElementsPerWork;
  }
  const std::size_t runs = std::clamp(kWork / work, kFewestRuns, kMostRuns);
  bool agreed = false;
  std::string excused;
  for (std::size_t i = 0; i < (agreed || excused.empty() ? runs : kMostRuns); ++i) {
    Trial trial(graph, kSpreads[i % kSpreads.size()], Key{}.split(i));
    const Ending ending = run(trial);
    trial.finish(ending);
    agreed = agreed || trial.agreed();
    if (trial.difference().empty()) continue;
    const bool threw = trial.threw(ending);
    if (!trial.graph_fails(threw)) fail(Cause::Recording, trial.difference());
    if (!threw) excused = trial.difference();
  }
  if (!agreed && !excused.empty()) fail(Cause::Recording, excused);
}

}  // namespace worldfork
