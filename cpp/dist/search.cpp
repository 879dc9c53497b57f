#include "dist/search.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "dist/law_call.hpp"
#include "worldfork/dist/formula.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {
namespace {

/// Doubles in order, as integers.
std::int64_t ordinal(double x) {
  const auto magnitude = std::bit_cast<std::int64_t>(abs(x));
  return x < 0 ? -magnitude : magnitude;
}

/// The values that a search has not yet ruled out.
struct Bracket {
  double low;
  double high;
  bool whole;

  bool open() const { return low < high; }
  double probe() const {
    const std::int64_t middle = std::midpoint(ordinal(low), ordinal(high));
    const double magnitude = std::bit_cast<double>(std::abs(middle));
    const double halfway = middle < 0 ? -magnitude : magnitude;
    if (!whole) return halfway;
    // Counts are mostly small, and a cdf can cost more far out, so the bracket grows from near 0.
    return floor(std::clamp(halfway, minimum(0, 4 * high - 16), maximum(0, 4 * low + 16)));
  }
  void narrow(bool reached) {
    const double x = probe();
    if (reached) {
      high = x;
    } else {
      low = maximum(std::nextafter(x, kInfinity), whole ? x + 1 : x);
    }
  }
};

Array search(const Law& law, const Array& log_probability, Tail tail) {
  // Rounding must not carry quantile(cdf(k)) past k.
  constexpr double kSlack = 1e-12;
  const Shape shape = broadcast(law.batch_shape(), log_probability.shape());
  const Support support = law.support();
  const Array lows = broadcast_to(support.low, shape).array();
  const Array highs = broadcast_to(support.high, shape).array();
  const Array targets = broadcast_to(log_probability, shape).array();
  const bool whole = law.dtype() != DType::Real;
  const bool lower = tail == Tail::Lower;

  std::vector<Bracket> brackets;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    Bracket bracket{lows[i], highs[i], whole};
    if (!(targets[i] <= 0)) bracket.low = bracket.high = kNaN;
    if (targets[i] == (lower ? 0 : -kInfinity)) bracket.low = bracket.high;
    if (targets[i] == (lower ? -kInfinity : 0)) bracket.high = bracket.low;
    brackets.push_back(bracket);
  }
  const auto points = [&](auto point) {
    Array result = Array::uninitialised(shape);
    std::ranges::transform(brackets, result.fill_span().begin(), point);
    return result;
  };
  while (std::ranges::any_of(brackets, &Bracket::open)) {
    const Array probes = points([](const Bracket& b) { return b.open() ? b.probe() : b.low; });
    const Array found = law.log_tail(probes, tail).array();
    for (std::size_t i = 0; i < brackets.size(); ++i) {
      if (!brackets[i].open()) continue;
      const double excess = lower ? found[i] - targets[i] : targets[i] - found[i];
      brackets[i].narrow(!(excess < (whole ? kSlack * targets[i] : 0)));
    }
  }
  return points([](const Bracket& b) { return b.high; });
}

}  // namespace

double bisect(const std::function<bool(double)>& reached, double low, double high) {
  Bracket bracket{low, high, false};
  while (bracket.open()) bracket.narrow(reached(bracket.probe()));
  return bracket.high;
}

Expr search_quantile(const Law& law, const Expr& log_probability, Tail tail) {
  // The root counts as a constant; the Newton step that follows it carries the gradient.
  Expr root = call_on_law(
      {.name = "quantile",
       .compute = [tail](const Law& plain, const Array& x) { return search(plain, x, tail); },
       .counts_as_constant = true},
      law, log_probability, broadcast(law.batch_shape(), log_probability.shape()));
  if (root.is_concrete() || law.dtype() != DType::Real) return root;
  const Expr log_tail = law.log_tail(root, tail);
  const Expr error = log_probability - log_tail;
  const Expr step = formula::mirrored(error, tail) * exp(log_tail - law.log_prob(root));
  // At an atom or an end of the support the tail does not meet the target.
  return root + where(abs(error) < 1e-8 && formula::is_finite(step), step, 0.0);
}

}  // namespace worldfork
