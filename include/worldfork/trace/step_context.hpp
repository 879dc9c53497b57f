// What the functions of a step model call. It compiles without exceptions.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <source_location>
#include <utility>

#include "worldfork/core/executor.hpp"
#include "worldfork/trace/naming.hpp"
#include "worldfork/trace/operands.hpp"

namespace worldfork {
namespace detail {

/// The engine as a `StepContext` sees it: a stretch of runs, each to take one step.
class StepEngine {
 public:
  using Source = std::source_location;
  using MakeSite = Task<Address&, const Location&, Site&>;

  virtual ~StepEngine() = default;
  /// Where the value of a scalar site goes, or null if the site must be visited.
  virtual double* admit(std::uint64_t fingerprint, SiteKind kind, DType dtype,
                        const Name& name) = 0;
  /// The value of a scalar sample that every lane is given, or null if the site must be visited.
  virtual const double* given(std::uint64_t fingerprint, DType dtype, std::string_view law) = 0;
  /// Passes the site that `given` has just answered for.
  virtual void take_given() = 0;
  /// The general path. It gives the site's value.
  virtual Expr visit(const Name& name, Source source, MakeSite make) = 0;
  /// An admitted site took the run's weight to zero.
  virtual void lose_weight(const Name& name, Source source) = 0;
  /// An admitted observation was missing.
  virtual void skip_missing() = 0;
  /// The run is about to use `rng` itself.
  virtual void lend_rng() = 0;

  /// Calls `body(lane)` for each run from `lane` up to `end` that has weight.
  template <class Body>
  [[gnu::always_inline]] void for_each_run(const Body& body) {
    for (; lane < end; ++lane) {
      if ((log_weight = log_weights[lane]) == -kInfinity) [[unlikely]] {
        some_lack_weight = true;
        continue;
      }
      rng = Rng(Key{key.bits(lane)});
      body(lane);
      log_weights[lane] = log_weight;
    }
  }

  std::size_t lane = 0, end = 0;
  double* log_weights = nullptr;  ///< By lane.
  Key key;                        ///< Of this step.
  std::int64_t step = -1;         ///< -1 while the states are made.
  bool named = false;             ///< Whether anything depends on the names of sites.
  bool some_lack_weight = false;

  // Of the run in progress.
  Rng rng{Key{}};
  double log_weight = 0;
  double unwatched = 0;
};

}  // namespace detail

/// The sites of one particle during one step. They are as those of `Context`, but none suspends the
/// run or is a barrier. In step t, a site `"x"` has the address `{"x", t}`.
class StepContext {
  using Source = std::source_location;

 public:
  using Real = double;

  explicit StepContext(detail::StepEngine& engine) : engine_(engine) {}
  StepContext(const StepContext&) = delete;
  StepContext& operator=(const StepContext&) = delete;

  /// A latent: a number if `d` draws one, otherwise an `Expr`.
  template <Distribution D>
  [[gnu::always_inline]] auto sample(const Name& name, const D& d,
                                     Source source = Source::current()) {
    if constexpr (InlineDistribution<D> && !requires { D::kImproper; }) {
      using Value = typename D::Value;
      if (double* record = d.valid() ? admit<Value>(name, SiteKind::Sample) : nullptr) {
        return static_cast<Value>(*record = d.draw(engine_.rng));
      }
    }
    return visit_sample(name, d, source);
  }

  /// A latent that is drawn from `proposal`, with the weight corrected.
  template <Distribution D, Distribution Q>
  auto sample(const Name& name, const D& d, const Q& proposal, Source source = Source::current()) {
    if constexpr (InlineDistribution<D> && InlineDistribution<Q> && !requires { Q::kImproper; }) {
      using Value = typename D::Value;
      if (dtype_of<Value>() == dtype_of<typename Q::Value>() && d.valid() && proposal.valid()) {
        Rng rng = engine_.rng;  // the general path would draw the same value
        const double value = proposal.draw(rng);
        const double log_weight = d.log_prob(value) - proposal.log_prob(value);
        if (double* record = weigh<Value>(name, SiteKind::Sample, log_weight, source)) {
          engine_.rng = rng;
          return static_cast<Value>(*record = value);
        }
      }
    }
    return value_of<D>(visit(name, source, [&](Address address, Location location) {
      return sample_site(std::move(address), location, law_of(d), {}, law_of(proposal));
    }));
  }

  /// An array of latents. `shape` excludes the event axes.
  template <Distribution D>
  Expr sample(const Name& name, const D& d, const Shape& shape, Source source = Source::current()) {
    return visit(name, source, [&](Address address, Location location) {
      return sample_site(std::move(address), location, law_of(d), shape);
    });
  }

  /// Scores data. `kNaN` is missing, and a NaN that arithmetic made is an error.
  template <Distribution D, SiteValue V>
  [[gnu::always_inline]] void observe(const Name& name, const D& d, const V& value,
                                      Source source = Source::current()) {
    if constexpr (InlineDistribution<D> && std::is_arithmetic_v<V>) {
      const auto x = static_cast<double>(value);
      if (std::isnan(x)) [[unlikely]] {
        // A computed NaN has its sign set, and the general path refuses it.
        if (!std::signbit(x) && admit<V>(name, SiteKind::Observe)) return engine_.skip_missing();
      } else if ((!std::integral<typename D::Value> || x == std::floor(x)) && d.valid() &&
                 weigh<V>(name, SiteKind::Observe, d.log_prob(x), source)) {
        return;
      }
    }
    visit_observation(name, d, value, source);
  }

  /// Adds a log weight.
  template <SiteValue V>
  [[gnu::always_inline]] void factor(const Name& name, const V& log_weight,
                                     Source source = Source::current()) {
    if constexpr (std::is_arithmetic_v<V>) {
      if (weigh<double>(name, SiteKind::Factor, log_weight, source)) return;
    }
    visit(name, source, [&](Address address, Location location) {
      return factor_site(std::move(address), location, expr_of(log_weight));
    });
  }

  /// Gives the particle zero weight unless `condition` holds, and returns `condition`. The function
  /// goes on to its end, and the particle takes no later step.
  bool require(bool condition, Source source = Source::current()) {
    if (!condition) factor({}, -kInfinity, source);
    return condition;
  }

  /// Records `value`, and returns it.
  template <SiteValue V>
  V deterministic(const Name& name, V value, Source source = Source::current()) {
    if (!engine_.named) return value;
    if constexpr (std::is_arithmetic_v<V>) {
      if (double* record = admit<V>(name, SiteKind::Deterministic)) {
        *record = static_cast<double>(value);
        return value;
      }
    }
    visit(name, source, [&](Address address, Location location) {
      return deterministic_site(std::move(address), location, expr_of(value));
    });
    return value;
  }

  /// Randomness without a site. It lasts until the function returns: keep no generator in a state.
  Rng& rng() {
    if (engine_.named) engine_.lend_rng();
    return engine_.rng;
  }

  /// How many inputs came before this one; -1 in `init`.
  std::int64_t step() const { return engine_.step; }

 private:
  template <class Value>
  [[gnu::always_inline]] double* admit(const Name& name, SiteKind kind) {
    if (!engine_.named) return &engine_.unwatched;
    return engine_.admit(fingerprint(0, name.parts()), kind, dtype_of<Value>(), name);
  }

  template <class Value>
  [[gnu::always_inline]] double* weigh(const Name& name, SiteKind kind, double log_weight,
                                       Source source) {
    double* record = log_weight < kInfinity ? admit<Value>(name, kind) : nullptr;
    if (record != nullptr) add_weight(name, log_weight, source);
    return record;
  }
  [[gnu::always_inline]] void add_weight(const Name& name, double log_weight, Source source) {
    if (log_weight == -kInfinity) [[unlikely]]
      engine_.lose_weight(name, source);
    engine_.log_weight += log_weight;
  }

  template <class Make>
  [[gnu::noinline]] Expr visit(const Name& name, Source source, const Make& make) {
    return engine_.visit(name, source, [&](Address& address, const Location& location, Site& site) {
      site = make(std::move(address), location);
    });
  }
  template <class D>
  [[gnu::noinline]] auto visit_sample(const Name& name, const D& d, Source source) {
    if constexpr (InlineDistribution<D> && requires { D::kName; }) {
      using Value = typename D::Value;
      const double* value =
          engine_.named && d.valid() && !name.parts().empty()
              ? engine_.given(fingerprint(0, name.parts()), dtype_of<Value>(), D::kName)
              : nullptr;
      const double log_weight = value != nullptr ? d.log_prob(*value) : kInfinity;
      if (log_weight < kInfinity) {
        engine_.take_given();
        add_weight(name, log_weight, source);
        return static_cast<Value>(*value);
      }
    }
    return value_of<D>(visit(name, source, [&](Address address, Location location) {
      return sample_site(std::move(address), location, law_of(d));
    }));
  }
  template <class D, class V>
  [[gnu::noinline]] void visit_observation(const Name& name, const D& d, const V& value,
                                           Source source) {
    visit(name, source, [&](Address address, Location location) {
      return observe_site(std::move(address), location, law_of(d), expr_of(value), {}, false);
    });
  }

  template <class D>
  static auto value_of(const Expr& value) {
    if constexpr (NumberDistribution<D>) {
      return static_cast<typename D::Value>(value.item());
    } else {
      return value;
    }
  }

  detail::StepEngine& engine_;
};

}  // namespace worldfork
