// The simplifier, the assembler and the kernels of each instruction set, against `evaluate`.
#include <map>
#include <utility>

#include "case.hpp"

namespace worldfork::lanes {
namespace {

using namespace cases;

INSTANTIATE_TEST_SUITE_P(Lanes, EachIsa, testing::Values(Isa::Baseline, Isa::Avx2, Isa::Avx512));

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

}  // namespace
}  // namespace worldfork::lanes
