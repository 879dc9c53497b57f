// What a C++ model calls.
#pragma once

#include <any>
#include <cmath>
#include <concepts>
#include <ranges>
#include <type_traits>
#include <utility>
#include <vector>

#include "worldfork/random/rng.hpp"
#include "worldfork/trace/channel.hpp"
#include "worldfork/trace/operands.hpp"
#include "worldfork/trace/slot.hpp"
#include "worldfork/world/budget.hpp"
#include "worldfork/world/shared_list.hpp"

namespace worldfork {

/// Particles may be resampled after a site that is a `barrier`.
struct ObserveOptions {
  bool barrier = true;
};
/// As `ObserveOptions`, but a factor is no barrier unless it asks.
struct FactorOptions {
  bool barrier = false;
};

/// The sites of one run, whose samples are `Scalar`s: numbers, or `Expr` while recording. A site
/// may suspend the run, so it must not be reached from a destructor or a `noexcept` function.
template <class Scalar>
class BasicContext {
  using Source = std::source_location;
  static constexpr bool kConcrete = std::same_as<Scalar, double>;

 public:
  using Real = Scalar;

  [[gnu::always_inline]] explicit BasicContext(Interpreter& interpreter)
      : channel_(interpreter, __builtin_frame_address(0)) {}
  BasicContext(const BasicContext&) = delete;
  BasicContext& operator=(const BasicContext&) = delete;

  /// A latent: a number if `d` draws one, otherwise an `Expr`. The name `{}` is structural.
  template <Distribution D>
  [[gnu::always_inline]] auto sample(const Name& name, const D& d,
                                     Source source = Source::current()) {
    if constexpr (kConcrete && InlineDistribution<D> && !requires { D::kImproper; }) {
      if (Shortcut* engine =
              d.valid() ? channel_.shortcut(name, SiteKind::Sample, source) : nullptr) {
        Rng rng(engine->site_key());
        const double value = d.draw(rng);
        engine->take(value, dtype_of<typename D::Value>());
        return static_cast<typename D::Value>(value);
      }
    }
    return sample_site_of(name, d, source);
  }

  /// A latent that particle methods draw from `proposal`, with the weight corrected.
  template <Distribution D, Distribution Q>
  auto sample(const Name& name, const D& d, const Q& proposal, Source source = Source::current()) {
    if constexpr (kConcrete && InlineDistribution<D> && InlineDistribution<Q> &&
                  !requires { Q::kImproper; }) {
      constexpr DType kDType = dtype_of<typename D::Value>();
      if (kDType == dtype_of<typename Q::Value>() && channel_.engine() != nullptr && d.valid() &&
          proposal.valid()) {
        // A weight that is not finite is left to the general path, which draws the same value.
        Rng rng(channel_.engine()->next_site_key());
        const double value = proposal.draw(rng);
        const double log_weight = d.log_prob(value) - proposal.log_prob(value);
        if (Shortcut* engine = weigh(name, SiteKind::Sample, log_weight, false, source)) {
          engine->take(value, kDType);
          return static_cast<typename D::Value>(value);
        }
      }
    }
    return value_of<D>(channel_.visit(name, source, [&](Address address, Location location) {
      return sample_site(std::move(address), location, law_of(d), {}, law_of(proposal));
    }));
  }

  /// An array of latents. `shape` excludes the event axes.
  template <Distribution D>
  Expr sample(const Name& name, const D& d, const Shape& shape, Source source = Source::current()) {
    return channel_.visit(name, source, [&](Address address, Location location) {
      return sample_site(std::move(address), location, law_of(d), shape);
    });
  }

  /// Scores data. NaN is missing.
  template <Distribution D, SiteValue V>
  [[gnu::always_inline]] void observe(const Name& name, const D& d, const V& value,
                                      ObserveOptions options = {},
                                      Source source = Source::current()) {
    if constexpr (kConcrete && InlineDistribution<D> && std::is_arithmetic_v<V>) {
      const auto x = static_cast<double>(value);
      const bool fits = !std::integral<typename D::Value> || x == std::floor(x);
      if (fits && d.valid() && !std::isnan(x) &&
          weigh(name, SiteKind::Observe, d.log_prob(x), options.barrier, source)) {
        return;
      }
    }
    observe_site_of(name, d, value, options.barrier, source);
  }

  /// Adds a log weight.
  template <SiteValue V>
  [[gnu::always_inline]] void factor(const Name& name, const V& log_weight,
                                     FactorOptions options = {},
                                     Source source = Source::current()) {
    if constexpr (kConcrete && std::is_arithmetic_v<V>) {
      if (weigh(name, SiteKind::Factor, log_weight, options.barrier, source)) return;
    }
    factor_site_of(name, log_weight, options.barrier, source);
  }

  /// Ends the run, with weight zero, unless `condition` holds.
  void require(bool condition, Source source = Source::current()) {
    if (condition && !channel_.wants_every_site()) return;
    factor({}, condition ? 0.0 : -kInfinity, {}, source);
  }
  void require(const std::same_as<Expr> auto& condition, Source source = Source::current()) {
    factor({}, where(condition, 0.0, -kInfinity), {}, source);
  }

  /// Records `value`, and returns it.
  template <SiteValue V>
  V deterministic(const Name& name, V value, Source source = Source::current()) {
    if constexpr (kConcrete && std::is_arithmetic_v<V>) {
      if (std::isfinite(static_cast<double>(value))) {
        if (Shortcut* engine = channel_.shortcut(name, SiteKind::Deterministic, source)) {
          engine->take(static_cast<double>(value), dtype_of<V>());
          return value;
        }
      }
    }
    deterministic_site_of(name, value, source);
    return value;
  }

  /// Returns `body(inner)`, where the addresses of the context `inner` begin with `name`.
  template <class Body>
  decltype(auto) scope(const Name& name, Body&& body) {
    BasicContext inner(channel_.scoped(name));
    return std::forward<Body>(body)(inner);
  }

  /// Folds `step(inner, carry, x)` over `xs`; at element t, a site `"x"` of `inner` is `{"x", t}`.
  /// A step that returns the next carry gives the last one. A step that returns a `std::pair` of
  /// the next carry and an output gives a pair of the last carry and a vector of the outputs.
  template <class Step, class Carry, std::ranges::input_range Inputs>
  auto scan(const Step& step, Carry carry, const Inputs& xs) {
    using Result = decltype(step(*this, std::move(carry), *std::ranges::begin(xs)));
    if constexpr (std::convertible_to<Result, Carry>) {
      std::int64_t t = 0;
      for (const auto& x : xs) {
        BasicContext inner(channel_.stepped(t++));
        carry = step(inner, std::move(carry), x);
      }
      return carry;
    } else {
      using Output = typename Result::second_type;
      const auto fold = [&](const auto& keep) {
        const auto carry_only = [&](BasicContext& inner, Carry before, const auto& x) -> Carry {
          Result result = step(inner, std::move(before), x);
          keep(std::move(result.second));
          return std::move(result.first);
        };
        return scan(carry_only, std::move(carry), xs);
      };
      if (!channel_.can_fork()) {
        std::vector<Output> outputs;
        Carry last = fold([&](Output output) { outputs.push_back(std::move(output)); });
        return std::pair{std::move(last), std::move(outputs)};
      }
      // In a slot, the outputs so far neither make this frame an owner nor cost a fork anything.
      const auto list = slot(SharedList<Output>());
      Carry last = fold([&](Output output) {
        list.update([&](auto& so_far) { so_far.emplace_back(std::move(output)); });
      });
      std::vector<Output> outputs;
      for (const Output* output : list.get().items()) outputs.push_back(*output);
      list.set({});
      return std::pair{std::move(last), std::move(outputs)};
    }
  }

  /// Calls `child(inner, item)` for each of `items`; for item i, a site `"z"` of `inner` is
  /// `{name, i, "z"}`. Returns the results, if the child has any. The children must not affect one
  /// another: a Markov move inside one may then run that child alone.
  template <class Child, std::ranges::random_access_range Items>
  auto independent(const Name& name, const Child& child, const Items& items) {
    const auto for_each_key = [&](const auto& action) {
      const auto keys = static_cast<std::size_t>(std::ranges::size(items));
      const Channel region = channel_.scoped(name);
      for (std::size_t i = channel_.next_key(0, keys); i < keys;
           i = channel_.next_key(i + 1, keys)) {
        const Name key(i);
        BasicContext inner(region.scoped(key));
        action(inner, std::ranges::begin(items)[static_cast<std::ptrdiff_t>(i)]);
      }
    };
    using Result = std::decay_t<decltype(child(*this, *std::ranges::begin(items)))>;
    if constexpr (std::is_void_v<Result>) {
      for_each_key(child);
    } else {
      std::vector<Result> results;
      for_each_key([&](BasicContext& inner, const auto& item) {
        Result result = child(inner, item);
        if (results.size() < std::ranges::size(items)) results.push_back(std::move(result));
      });
      return results;
    }
  }

  /// Calls the outside world, once: a replay gives the recorded result.
  template <std::invocable Action>
  auto effect(Action&& action, Source source = Source::current()) {
    using Result = std::decay_t<std::invoke_result_t<Action>>;
    const auto call = [&]() -> std::any {
      if constexpr (std::is_void_v<Result>) {
        action();
        return {};
      } else {
        return std::make_any<Result>(action());
      }
    };
    std::any result = channel_.runtime("effect").effect(call, Channel::locate(source));
    if constexpr (!std::is_void_v<Result>) return std::any_cast<Result>(std::move(result));
  }

  /// Randomness without a site, for a simulator.
  Generator rng() { return Generator(channel_.runtime("rng")); }

  /// State that owns memory. In a slot, unlike in a local, it lets forks copy the stack.
  template <class T>
  Slot<T> slot(T initial) {
    Runtime& runtime = channel_.runtime("slot");
    return {runtime, runtime.writable_store().add(std::move(initial))};
  }

  /// This run's own value of a slot of the caller's store. See `in_world`.
  template <class T>
  Slot<T> attach(Handle<T> handle) {
    return {channel_.runtime("slot"), handle};
  }

  /// Charges the budget, if there is one. Exhaustion ends the inference with a `BudgetError`.
  void spend(std::string_view currency, double value) {
    const Amount amount{currency, value};
    channel_.runtime("spend").spend({&amount, 1});
  }
  /// This run's share of the budget.
  double balance(std::string_view currency, Source source = Source::current()) {
    return effect([&] { return channel_.runtime("balance").balance(currency); }, source);
  }

 private:
  explicit BasicContext(const Channel& channel) : channel_(channel) {}

  // The general path is out of line, to keep the model's frame small: every stop copies that.
  template <class D>
  [[gnu::noinline]] auto sample_site_of(const Name& name, const D& d, Source source) {
    return value_of<D>(channel_.visit(name, source, [&](Address address, Location location) {
      return sample_site(std::move(address), location, law_of(d));
    }));
  }
  template <class D, class V>
  [[gnu::noinline]] void observe_site_of(const Name& name, const D& d, const V& value, bool barrier,
                                         Source source) {
    channel_.visit(name, source, [&](Address address, Location location) {
      return observe_site(std::move(address), location, law_of(d), expr_of(value), {}, barrier);
    });
  }
  template <class V>
  [[gnu::noinline]] void factor_site_of(const Name& name, const V& log_weight, bool barrier,
                                        Source source) {
    channel_.visit(name, source, [&](Address address, Location location) {
      return factor_site(std::move(address), location, expr_of(log_weight), barrier);
    });
  }
  template <class V>
  [[gnu::noinline]] void deterministic_site_of(const Name& name, const V& value, Source source) {
    channel_.visit(name, source, [&](Address address, Location location) {
      return deterministic_site(std::move(address), location, expr_of(value));
    });
  }

  /// The engine, if the site took its shortcut.
  [[gnu::always_inline]] Shortcut* weigh(const Name& name, SiteKind kind, double log_weight,
                                         bool barrier, Source source) {
    Shortcut* engine = std::isfinite(log_weight) ? channel_.shortcut(name, kind, source) : nullptr;
    if (engine != nullptr) engine->weigh(log_weight, barrier);
    return engine;
  }

  template <class D>
  static auto value_of(const Expr& value) {
    if constexpr (kConcrete && NumberDistribution<D>) {
      return static_cast<typename D::Value>(value.item());
    } else {
      return value;
    }
  }

  Channel channel_;
};

using Context = BasicContext<double>;

}  // namespace worldfork
