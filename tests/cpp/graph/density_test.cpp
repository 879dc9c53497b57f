#include <gtest/gtest.h>

#include <map>
#include <vector>

#include "../allocations.hpp"
#include "worldfork/dist/dist.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/graph/model.hpp"

namespace worldfork {
namespace {

/// a ~ Exponential(1), b ~ Uniform(0, a), and a logistic regression on both with `rows` rows.
std::shared_ptr<Graph> example(std::size_t rows) {
  auto graph = std::make_shared<Graph>(Graph{std::make_shared<Tape>(), {}, {}});
  const auto sample = [&](const char* name, const Law& law) {
    Site& site = graph->sites.emplace_back(sample_site({name}, {}, law));
    return site.value = Expr::input(graph->tape, {}, DType::Real);
  };
  const Expr a = sample("a", Exponential{1.0}.law());
  const Expr b = sample("b", Uniform{0.0, a}.law());
  const Expr x = sin(Expr(Array::range(rows)));
  graph->sites.push_back(observe_site({"y"}, {}, BernoulliLogits{a + b * x}.law(), x > 0.3));
  graph->sites.push_back(deterministic_site({"pair"}, {}, stack(std::array{b, a})));
  graph->returns = {stack(std::array{a - b, a + b}), 7};
  graph->tape->close();
  return graph;
}

struct Columns final : Sink {
  std::span<double> column(const Address& address, SiteKind, const Shape& shape, DType) override {
    return values[address.label()] = std::vector<double>(shape.size() * kRows);
  }
  void put(Lane, const Address&, SiteKind, const Array&) override { FAIL(); }

  static constexpr std::size_t kRows = 7;
  std::map<std::string, std::vector<double>> values;
};

TEST(GraphDensity, GradientsAllocateNothingAndClonesAgree) {
  for (const std::size_t rows : {5, 5000}) {
    const auto density = graph_density(example(rows));
    const auto clone = density->clone();
    const std::vector theta{0.1, 0.2, -0.3, 0.4, 0.5, -0.6};
    std::vector<double> values(3), gradients(6), other_values(3), other_gradients(6);
    const auto before = allocations();
    density->gradient(theta, values, gradients);
    clone->gradient(theta, other_values, other_gradients);
    EXPECT_EQ(allocations(), before);
    EXPECT_EQ(values, other_values);
    EXPECT_EQ(gradients, other_gradients);
  }
}

TEST(GraphDensity, WritesBackWhatWasAssigned) {
  const auto density = graph_density(example(5));
  constexpr std::size_t kRows = Columns::kRows;
  std::vector<double> theta(2 * kRows);
  for (std::size_t row = 0; row < kRows; ++row) {
    density->assign({{{"a"}, 2.0 + row}, {{"b"}, 0.1 + row}}, std::span(theta).subspan(2 * row, 2));
  }
  Columns sink;
  const Returns returns = density->write_back(theta, ~Selector::name({"b"}), sink);
  ASSERT_EQ(sink.values.size(), 2);
  for (std::size_t row = 0; row < kRows; ++row) {
    EXPECT_NEAR(sink.values["a"][row], 2.0 + row, 1e-12);
    EXPECT_NEAR(sink.values["pair"][row], 0.1 + row, 1e-12);
    EXPECT_NEAR(sink.values["pair"][kRows + row], 2.0 + row, 1e-12);
    EXPECT_NEAR(returns.leaves[0][2 * row], 1.9, 1e-12);
    EXPECT_NEAR(returns.leaves[0][2 * row + 1], 2.1 + 2 * row, 1e-12);
    EXPECT_EQ(returns.leaves[1][row], 7);
  }
}

TEST(GraphDensity, RefusesImpossibleStartingValues) {
  const auto density = graph_density(example(5));
  std::vector<double> theta(2);
  EXPECT_THROW(density->assign({{{"c"}, 1.0}}, theta), Error);
  EXPECT_THROW(density->assign({{{"a"}, Array::range(2)}}, theta), Error);
  EXPECT_THROW(density->assign({{{"a"}, 1.0}, {{"b"}, 2.0}}, theta), Error);
}

}  // namespace
}  // namespace worldfork
