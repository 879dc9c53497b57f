// The simplifier, the assembler and the kernels of each instruction set, against `evaluate`.
#include "graph/lanes/machine.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "graph/lanes/tabulate.hpp"
#include "random/variates.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/expr/substitution.hpp"

namespace worldfork::lanes {
namespace {

using Rows = std::vector<std::vector<double>>;  // by lane, then element

struct Given {
  Expr node;
  Rows values;  // one row if it is shared
  Range range;
};

/// A tape with its inputs' values.
struct Case {
  std::shared_ptr<Tape> tape = std::make_shared<Tape>();
  std::vector<Given> inputs;

  Expr input(const Shape& shape, std::size_t lanes, const std::function<double()>& draw,
             const Range& range = {}) {
    Rows rows(lanes, std::vector<double>(shape.size()));
    for (auto& row : rows) std::ranges::generate(row, draw);
    return inputs.emplace_back(Given{Expr::input(tape, shape, DType::Real), rows, range}).node;
  }

  Simplified simplified(const Expr& x) const {
    std::vector<Range> ranges;
    ranges.reserve(inputs.size());
    for (const Given& given : inputs) ranges.push_back(given.range);
    const Simplified first = simplify(*tape, std::array{x.node_on(*tape)}, ranges);
    Tables tables;
    return tabulate(first, tables).value_or(first);
  }

  Array plain(const Expr& x, std::size_t lane) const {
    Substitution substitution(tape);
    for (const Given& given : inputs) {
      substitution.bind(given.node.node(), Array(given.values[lane % given.values.size()]));
    }
    return substitution(x).array();
  }

  /// Element `e` of lane `i` is at `e * lanes + i`.
  std::vector<double> run(const Expr& x, std::size_t lanes, Isa isa, NoiseWindow noise = {}) const {
    std::vector<bool> shared;
    Rows columns;
    std::vector<Source> sources;
    for (const Given& given : inputs) {
      shared.push_back(given.values.size() == 1 && lanes > 1);
      const std::size_t stride = shared.back() ? 1 : padded(lanes);
      auto& column = columns.emplace_back(given.node.size() * stride);
      for (std::size_t i = 0; i < column.size(); ++i) {
        column[i] = given.values[i % stride % given.values.size()][i / stride];
      }
      sources.push_back({column.data(), shared.back() ? 0 : stride});
    }
    const Assembled program =
        assemble(simplified(x), std::array{Effect{Effect::Kind::Store, 0}}, shared, 1);
    std::vector<double> result(x.size() * lanes), log_weight(lanes);
    if (noise.lanes == 0) noise.lanes = lanes;
    Machine(Limits{}.memory, nullptr, isa)
        .run({program.code, program.pool, sources, std::array{Target{result.data(), lanes}},
              log_weight, noise});
    return result;
  }

  void expect_plain(const Expr& x, std::size_t lanes, Isa isa, double relative,
                    double absolute) const {
    const std::vector<double> fast = run(x, lanes, isa);
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      const Array expected = plain(x, lane);
      for (std::size_t e = 0; e < x.size(); ++e) {
        const double a = fast[e * lanes + lane], b = expected[e];
        if (a == b || (std::isnan(a) && std::isnan(b))) continue;
        const auto& first = inputs.front().values[lane % inputs.front().values.size()];
        ASSERT_TRUE(std::isfinite(b) && abs(a - b) <= relative * abs(b) + absolute)
            << a << " for " << b << ", off by " << a - b << ", from " << first[e % first.size()];
      }
    }
  }
};

class EachIsa : public testing::TestWithParam<Isa> {
 protected:
  void SetUp() override {
    if (GetParam() > active_isa()) GTEST_SKIP() << "this processor lacks it";
  }
  Rng rng_{Key{1}};
};
INSTANTIATE_TEST_SUITE_P(Lanes, EachIsa, testing::Values(Isa::Baseline, Isa::Avx2, Isa::Avx512));

double awkward(Rng& rng) {
  constexpr std::array kSpecial{0.,        1.,    2.,     0.5,    3.,    8.,
                                kInfinity, kNaN,  5e-324, 1e-310, 1e308, 709.78,
                                709.79,    745.1, 745.2,  1e-17,  1e6,   0x1p52};
  const double sign = rng() % 3 == 0 ? -1 : 1;
  switch (rng() % 4) {
    case 0:
      return sign * kSpecial[rng() % kSpecial.size()];
    case 1:
      return sign * rng.uniform();
    case 2:
      return sign * exp(3 * rng.normal());
    default:
      return sign * exp(100 * rng.normal());
  }
}

TEST_P(EachIsa, ElementwiseKernelsMatchTheScalarDefinitions) {
  for (int number = 0; is_elementwise(static_cast<Op>(number)); ++number) {
    const auto op = static_cast<Op>(number);
    SCOPED_TRACE(op_name(op));
    const std::size_t arity = op == Op::Where ? 3 : op >= Op::Add ? 2 : 1;
    for (const auto& [lanes, size] : {std::pair{37, 40}, {1, 1003}}) {
      Case c;
      std::array<Expr, 3> x;
      for (std::size_t k = 0; k < arity; ++k) {
        x[k] = c.input({size}, lanes, [&] { return awkward(rng_); });
      }
      const std::array<const Expr*, 3> operands{&x[0], &x[1], &x[2]};
      const bool series = op == Op::Gammaln || op == Op::Digamma;
      const bool cancels = series || op == Op::LogAddExp;
      c.expect_plain(elementwise(op, std::span(operands).first(arity)), lanes, GetParam(),
                     op == Op::Pow ? 3e-14 : 2e-15, cancels ? 2e-14 : 1e-322);
    }
  }
}

TEST_P(EachIsa, SlicesAndShiftsAreReadWhereTheyLie) {
  const auto normal = [&] { return rng_.normal(); };
  const auto rolled = [](const Expr& x, double by) {
    return gather(x, mod(Expr(Array::range(40)) + by, 40.0));
  };
  for (const std::size_t lanes : {1, 3, 21, 300}) {
    for (const bool shared : {false, true}) {
      Case c;
      const Expr a = c.input({40}, lanes, normal), b = c.input({40}, shared ? 1 : lanes, normal);
      const Expr y = sin(a), shift = rolled(y, 39);
      for (const Expr& x :
           {(rolled(y, 1) - rolled(y, 38)) * shift + b, shift * b[3] + rolled(b, 7), shift,
            where(shift > 0.0, shift, y) + sum(shift), slice(a, 1, 40) - slice(b, 0, 39),
            exp(rolled(a, 9)) * rolled(a, 9), sum(shift * shift * 2.0 + 1.0)}) {
        c.expect_plain(x, lanes, GetParam(), 1e-10, 1e-10);
      }
    }
  }
}

TEST_P(EachIsa, ChainsOverShiftsKeepTheValuesThatAreReadLater) {
  const auto normal = [&] { return rng_.normal(); };
  for (int trial = 0; trial < 150 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const std::size_t lanes = std::array{8, 21, 100}[trial % 3];
    Case c;
    std::vector<Expr> values{c.input({}, lanes, normal), c.input({12}, 1, normal),
                             c.input({12}, lanes, normal, Range::real())};
    const auto pick = [&]() -> Expr {
      Expr x = rng_() % 2 == 0 ? values.back() : values[rng_() % values.size()];
      if (x.size() == 1 || rng_() % 3 > 0) return x;
      return gather(x, mod(Expr(Array::range(12)) + rng_() % 12, 12.0));
    };
    for (int step = 0; step < 12; ++step) {
      const Expr a = pick(), b = pick(), d = pick();
      values.push_back(std::array{a - b, a * b + d, d - 0.3 * a, maximum(a, b) + 1, abs(a) - d,
                                  where(a < 0.1, b, d), a / (b * b + 1)}[rng_() % 7]);
    }
    c.expect_plain(values.back() + pick() + pick(), lanes, GetParam(), 1e-9, 1e-9);
  }
}

TEST_P(EachIsa, ArrayKernelsMatchInEveryLayout) {
  const auto normal = [&] { return rng_.normal(); };
  for (const std::size_t lanes : {1, 3, 21, 300}) {
    for (const int shared : {0, 1, 2}) {
      SCOPED_TRACE(testing::Message() << lanes << " lanes, operand " << shared << " shared");
      Case c;
      const Expr a = c.input({2, 4, 4}, shared == 1 ? 1 : lanes, normal);
      const Expr b = c.input({2, 4, 5}, shared == 2 ? 1 : lanes, normal);
      const Expr index = c.input({3}, lanes, [&] { return rint(rng_.uniform() * 80 - 8) / 2; });
      const Expr eye = Expr(Array::range(4)) == unsqueeze(Array::range(4));
      const Expr square = matmul(a, transpose(a));
      for (const Expr& x :
           {matmul(a, b), matmul(transpose(b), a), cholesky(square + eye),
            cholesky(square - 0.2 * eye), solve_lower(a * 0.1 + eye, b), sum(b, 1), sum(b),
            product(b, -1), max(log(b), -1), cumsum(b, 2), gather(a, index),
            gather(a[1][2], index - 3), gather(a[0], index), concatenate(std::array{a, b}, 2),
            a[0][0][0] * b + a[1][1][1], slice(b, 2, 2)}) {
        c.expect_plain(x, lanes, GetParam(), 1e-10, 1e-10);
      }
    }
  }
}

/// Random expressions that the rules and the fusions apply to.
class RandomTape {
 public:
  RandomTape(Case& c, Rng& rng, std::size_t lanes) : rng_(rng) {
    const auto real = [&] { return 4 * rng.uniform() - 2; };
    const auto count = [&] { return floor(4 * rng.uniform()); };
    reals_ = {c.input({}, lanes, real, {-2, 2, false, false, true}),
              c.input({4}, lanes, real, Range::real()), c.input({}, 1, real)};
    counts_ = {c.input({}, lanes, count, {0, 3, false, true}), c.input({4}, lanes, count)};
  }

  /// Arithmetic on counts has to be exact, so it is compared and rounded.
  Expr exact(int depth) {
    if (depth == 0) return counts_[rng_() % 2];
    const Expr x = exact(depth - 1);
    switch (rng_() % 12) {
      case 0:
        return x + constant();
      case 1:
        return x * constant();
      case 2:
        return x / (rng_() % 2 == 0 ? 10.0 : 3.0);
      case 3:
        return constant() - x;
      case 4:
        return floor(x);
      case 5:
        return x <= constant();
      case 6:
        return x == exact(depth - 1);
      case 7:
        return !x || exact(depth - 1) > 1;
      case 8:
        return gather(Array::range(4), x);
      case 9:
        return x * 0.1 - exact(depth - 1) / 10;
      case 10:
        return x && x - floor(x) == 0;
      default:
        return maximum(x, constant());
    }
  }

  Expr real(int depth) {
    if (depth == 0) return reals_[rng_() % 3];
    const Expr x = real(depth - 1);
    switch (rng_() % 23) {
      case 0:
        return x + constant();
      case 1:
        return x * constant();
      case 2:
        return constant() - x;
      case 3:
        return -x / 3;
      case 4:
        return log(0.7 * exp(tanh(x) + reals_[0]));
      case 5:
        return real(depth - 1) / exp(sin(x));
      case 6:
        return pow(cos(x) + 2, floor(9 * rng_.uniform() - 3));
      case 7:
        return sqrt(exp(minimum(x, 2) + reals_[0]));
      case 8:
        return x * real(depth - 1) - real(depth - 1);
      case 9:
        return real(depth - 1) - x * reals_[0];
      case 10:
        return x * x * constant() + real(depth - 1);
      case 11:
        return where(exact(2), x, real(depth - 1));
      case 12:
        return where(abs(x) < kInfinity && exp(reals_[0]) > 0, x, -1);
      case 13:
        return sum(broadcast_to(x, {4}));
      case 14:
        return slice(concatenate(std::array{wide(reals_[0]), wide(x)}), 4, 8);
      case 15:
        return gather(gather(wide(x), 3 - Expr(Array::range(4))), rng_() % 4);
      case 16:
        return xlogy(exact(1), abs(x) + 0.5);
      case 17:
        return x + -real(depth - 1);
      case 18:
        return log(reals_[0]) * constant() + x;
      case 19:
        return sum(-0.5 * ((x + reals_[1]) * (x + reals_[1])) + reals_[rng_() % 3]);
      case 20:
        return x * gather(cumsum(exp((counts_[0] - 1) * Array::range(4)), 0), exact(1));
      case 21:
        return x + sum(sqrt(counts_[0] + constant() + Array::range(4)));
      default:
        return pow(2.0, atan(x)) / (reals_[0] + 3);
    }
  }

 private:
  static Expr wide(const Expr& x) { return broadcast_to(x, {4}); }
  double constant() { return std::array{0., 1., -1., 0.1, 0.3, 2., -0.7, 3.}[rng_() % 8]; }

  Rng& rng_;
  std::vector<Expr> reals_, counts_;
};

TEST_P(EachIsa, RandomTapesKeepTheirValuesAndRanges) {
  constexpr std::size_t kLanes = 11;
  for (int trial = 0; trial < 1500 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    Case c;
    RandomTape random(c, rng_, kLanes);
    const bool exact = trial % 2 == 0;
    const Expr x = exact ? random.exact(1 + trial / 2 % 5) : random.real(1 + trial / 2 % 5);
    c.expect_plain(x, kLanes, GetParam(), exact ? 0 : 1e-9, exact ? 0 : 1e-9);
    const Range range = c.simplified(x).ranges[0];
    for (const double value : c.run(x, kLanes, GetParam())) {
      const double slack = exact ? 0 : 1e-12;
      ASSERT_TRUE(std::isnan(value) ? range.nan
                                    : value >= range.low - slack && value <= range.high + slack);
      ASSERT_FALSE(range.whole && value > floor(value));
    }
  }
}

TEST(Simplify, AVolatilityStepNeedsNoTestAndOneExponential) {
  Case c;
  const Expr before = c.input({}, 1, [] { return 0; }, {-50, 50, false, false, true});
  const Expr x = -1 + 0.95 * (before + 1) + 0.25 * Noise(c.tape).normal();
  const Expr scale = exp(x / 2), z = 0.3 / scale;
  const Simplified result =
      c.simplified(where(scale > 0 && scale < kInfinity, -0.5 * (z * z) - log(scale), kNaN));
  std::map<Op, int> counts;
  for (NodeId id = 0; id < result.tape->size(); ++id) ++counts[(*result.tape)[id].op];
  EXPECT_EQ(counts[Op::Exp], 1);
  for (const Op op : {Op::Log, Op::Divide, Op::Less, Op::Where}) EXPECT_EQ(counts[op], 0);
}

TEST(Tabulate, ARowPickedByAStateIsCheckedAndSummedBeforehand) {
  Case c;
  const Expr state = c.input({}, 1, [] { return 0; }, {0, 2, false, true});
  const Expr row = Expr(Array::range(12).reshaped({3, 4}))[state];
  const Expr column = c.input({}, 1, [] { return 0; }, {0, 3, false, true});
  const Simplified result = c.simplified(where(all(row >= 0), cumsum(row, 0)[column], kNaN));
  for (NodeId id = 0; id < result.tape->size(); ++id) {
    const Node& node = (*result.tape)[id];
    EXPECT_TRUE(node.size == 1 || node.op == Op::Constant) << op_name(node.op);
  }
  EXPECT_FALSE(result.ranges[0].nan);
}

/// Pearson's statistic against the probabilities of cells, within five standard deviations. Cells
/// are merged until each expects 50 draws.
void expect_fit(std::span<const double> counts, std::span<const double> probabilities,
                double draws) {
  double statistic = 0, cells = 0, seen = 0, expected = 0, left = draws;
  for (std::size_t k = 0; k < counts.size(); ++k) {
    seen += counts[k];
    expected += probabilities[k] * draws;
    left -= probabilities[k] * draws;
    if (k + 1 < counts.size() && (expected < 50 || left < 50)) continue;
    statistic += pow(seen - expected, 2) / expected;
    ++cells;
    seen = expected = 0;
  }
  EXPECT_LT(cbrt(statistic / cells), 1 + 5 * sqrt(2 / (9 * cells))) << cells << " cells";
}

constexpr std::size_t kDraws = 200'000;

/// Counts `values` in cells of `width` from `low` on, the outer two of which take the tails.
void expect_law(std::span<const double> values, double low, double width, std::size_t cells,
                const std::function<double(double)>& cdf) {
  std::vector<double> counts(cells), probabilities(cells);
  const auto last = static_cast<double>(cells - 1);
  for (const double x : values)
    ++counts[static_cast<std::size_t>(std::clamp((x - low) / width, 0.0, last))];
  for (double k = 0, below = 0; double& probability : probabilities) {
    const double upto = ++k > last ? 1 : cdf(low + k * width);
    probability = upto - std::exchange(below, upto);
  }
  expect_fit(counts, probabilities, static_cast<double>(values.size()));
}

TEST_P(EachIsa, UniformAndNormalDrawsAreThoseOfTheirWords) {
  Case normal, uniform;
  const auto z = normal.run(Noise(normal.tape).normal(), kDraws, GetParam(), {Key{5}});
  const auto u = uniform.run(Noise(uniform.tape).uniform(), kDraws, GetParam(), {Key{5}});
  for (std::size_t i = 0; i < kDraws; ++i) {
    const std::uint64_t bits = Key{5}.split(0).bits(i);
    ASSERT_EQ(u[i], (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52);
    ASSERT_EQ(z[i], ziggurat_normal(bits));
  }
}

TEST(Ziggurat, DrawsAreNormalOutToTheTail) {
  const auto above = [](double x) { return 0.5 * erfc(x / sqrt(2.0)); };
  Rng rng(Key{2});
  std::vector<double> all(1'000'000);
  for (double& x : all) x = ziggurat_normal(rng());
  expect_law(all, -5, 0.1, 100, [&](double x) { return above(-x); });

  // Only the lowest layers reach far out, and there the wedges and the tail matter most.
  constexpr std::size_t kLowest = 8;
  const double start = ziggurat_edges()[kLowest];
  std::vector<double> far;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const double x = abs(ziggurat_normal(rng() / kZigguratLayers * kZigguratLayers + i % kLowest));
    if (x > start) far.push_back(x);
  }
  expect_law(far, start, 0.02, 120, [&](double x) { return 1 - above(x) / above(start); });
  const double expected = 2 * above(start) * kZigguratLayers / kLowest * 1e6;
  EXPECT_NEAR(static_cast<double>(far.size()), expected, 4 * sqrt(expected));
}

TEST_P(EachIsa, GammaDrawsFollowTheirLaw) {
  const auto check = [&](double a, bool shared, const std::function<double(double)>& cdf) {
    SCOPED_TRACE(a);
    Case c;
    const Expr concentration = c.input({500}, shared ? 1 : 1000, [a] { return a; });
    const Expr draws = Noise(c.tape, {500}).gamma(concentration);
    expect_law(c.run(draws, 1000, GetParam(), {Key{rng_()}}), 0, 0.05, 300, cdf);
  };
  check(0.5, false, [](double x) { return erf(sqrt(x)); });
  check(1, true, [](double x) { return -expm1(-x); });
  check(3, false, [](double x) { return 1 - exp(-x) * (1 + x + x * x / 2); });
}

TEST_P(EachIsa, CountsAndGammasFollowTheirLaws) {
  const auto check = [&](double cells, const auto& draw, const auto& probability) {
    Case c;
    std::vector<double> counts(static_cast<std::size_t>(cells)), probabilities;
    for (const double k : c.run(draw(Noise(c.tape)), kDraws, GetParam(), {Key{rng_()}})) {
      ++counts.at(static_cast<std::size_t>(k));
    }
    probabilities.reserve(counts.size());
    for (std::size_t k = 0; k < counts.size(); ++k) probabilities.push_back(probability(k));
    expect_fit(counts, probabilities, kDraws);
  };
  for (const double rate : {0.02, 3., 23.9, 24.1, 300., 1e5}) {
    SCOPED_TRACE(rate);
    check(
        1.2 * rate + 100, [&](const Noise& noise) { return noise.poisson(rate); },
        [&](double k) { return exp(k * log(rate) - rate - gammaln(k + 1)); });
  }
  for (const auto& pair : {std::pair{1., .3},
                           {47., .5},
                           {49., .5},
                           {9., .95},
                           {700., .04},
                           {700., .9},
                           {1e5, .3},
                           {1e5, 1e-5}}) {
    const double n = pair.first, p = pair.second;
    SCOPED_TRACE(testing::Message() << n << " trials at " << p);
    check(
        n + 1, [&](const Noise& noise) { return noise.binomial(n, p); },
        [&](double k) {
          return exp(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1) + k * log(p) +
                     (n - k) * log1p(-p));
        });
  }
  // A Poisson count whose rate is gamma is negative binomial.
  for (const double a : {0.05, 0.9, 1., 2.5, 60.}) {
    SCOPED_TRACE(a);
    check(
        5000, [&](const Noise& noise) { return noise.poisson(20 * noise.gamma(a)); },
        [&](double k) {
          return exp(gammaln(k + a) - gammaln(a) - gammaln(k + 1) + k * log(20. / 21) -
                     a * log(21.));
        });
  }
}

TEST_P(EachIsa, ADrawDependsOnNeitherItsNeighboursNorTheTiling) {
  constexpr std::size_t kLanes = 700, kSize = 35;
  Case c;
  const Expr x = c.input({kSize}, kLanes,
                         [&] { return rng_() % 9 == 0 ? awkward(rng_) : 40 * rng_.uniform(); });
  const Noise noise(c.tape, {kSize});
  const Expr draws = stack(std::array{noise.normal(), noise.gamma(x), noise.poisson(x),
                                      noise.binomial(floor(5 * x), 0.6)});
  const std::vector<double> together = c.run(draws, kLanes, GetParam(), {Key{3}});
  const Rows all = c.inputs[0].values;
  for (const std::size_t lane : {0, 77, 699}) {
    c.inputs[0].values = {all[lane]};
    const std::vector<double> alone = c.run(draws, 1, GetParam(), {Key{3}, lane, kLanes});
    for (std::size_t e = 0; e < alone.size(); ++e) {
      const double expected = together[e * kLanes + lane], parameter = all[lane][e % kSize];
      ASSERT_TRUE(alone[e] == expected || (std::isnan(alone[e]) && std::isnan(expected)));
      if (e >= kSize && !(parameter >= 0)) {
        ASSERT_TRUE(std::isnan(expected));
      }
    }
  }
}

}  // namespace
}  // namespace worldfork::lanes
