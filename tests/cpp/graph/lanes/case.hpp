// Runs a formula as lane code, and plainly.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>

#include "graph/lanes/machine.hpp"
#include "graph/lanes/tabulate.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/expr/substitution.hpp"

namespace worldfork::lanes::cases {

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

inline double awkward(Rng& rng) {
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

}  // namespace worldfork::lanes::cases
