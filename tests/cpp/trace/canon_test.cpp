#include "worldfork/trace/canon.hpp"

#include <random>
#include <vector>

#include "trace/checks.hpp"
#include "worldfork/world/paged_array.hpp"

namespace worldfork {
namespace {

std::shared_ptr<Budget> tokens(double count) {
  return std::make_shared<Budget>(std::vector<Budget::Grant>{{"tokens", count}});
}

void spend(const Wallet& wallet, double count) {
  const Amount amount{"tokens", count};
  wallet.spend({&amount, 1});
}

TEST(PagedArray, AForkCopiesOnlyThePagesThatItWrites) {
  constexpr std::size_t kPerPage = Pages::kPageBytes / sizeof(double);
  PagedArray<double> parent(std::vector<double>(300 * kPerPage, 1.0));
  EXPECT_EQ(parent.live_pages(), 300);
  {
    PagedArray<double> child = parent;
    child.set(7, 1.0);
    EXPECT_EQ(parent.live_pages(), 300);
    child.write(kPerPage - 1, std::vector{2.0, 3.0});
    parent.set(kPerPage, 4.0);
    EXPECT_EQ(parent.live_pages(), 302);
    EXPECT_EQ(parent[kPerPage - 1], 1.0);
    EXPECT_EQ(child[kPerPage], 3.0);
  }
  EXPECT_EQ(parent.live_pages(), 300);
  EXPECT_THROW(parent.set(parent.size(), 0.0), Error);
  parent = PagedArray<double>(5 * kPerPage);
  EXPECT_EQ(parent.live_pages(), 1);
  EXPECT_EQ(parent.to_vector(), std::vector<double>(5 * kPerPage));
}

TEST(Wallet, NothingIsCreatedOrLostUnderRandomOperations) {
  std::mt19937 random(1);  // NOLINT(*-msc51-cpp, *-msc32-c, *-random-generator-seed)
  const auto budget = tokens(5000);
  std::vector<Wallet> wallets;
  double left = 5000;
  for (int step = 0; step < 4000; ++step) {
    if (wallets.empty() || step % 97 == 0) wallets.emplace_back(*budget);
    const std::size_t i = random() % wallets.size();
    const auto cost = static_cast<double>(random() % 12);
    if (const auto action = random() % 3; action == 0) {
      wallets.push_back(wallets[i].copy());
    } else if (action == 1) {
      wallets.erase(wallets.begin() + static_cast<std::ptrdiff_t>(i));
    } else if (cost > left) {
      EXPECT_THROW(spend(wallets[i], cost), BudgetError);
    } else {
      spend(wallets[i], cost);
      left -= cost;
    }
    const auto [spent, held, reserve] = budget->statement("tokens");
    ASSERT_EQ(spent, 5000 - left);
    ASSERT_EQ(held + reserve, left);
    ASSERT_GE(reserve, 0);
    if (step % 10 != 0) continue;
    double balances = 0;
    for (const Wallet& wallet : wallets) wallet.settle();
    for (const Wallet& wallet : wallets) balances += wallet.balance("tokens");
    ASSERT_EQ(balances, budget->statement("tokens").held);
  }
  EXPECT_LT(left, 12);
  wallets.clear();
  EXPECT_EQ(budget->statement("tokens").reserve, left);
}

/// Three fair bits each add to the caller's 5, and each 1 has weight 3.
template <bool kOwning>
void count_in_the_callers_array() {
  Store app;
  const auto counts = app.add(PagedArray<int>(10'000));
  app.update(counts, [](auto& array) { array.set(9000, 5); });
  int alive = 0;
  const auto model = [counts, &alive](Context& c) {
    [[maybe_unused]] const std::conditional_t<kOwning, checks::Alive, int> local(alive);
    const auto own = c.attach(counts);
    for (int t = 0; t < 3; ++t) {
      const int bit = c.sample({"bit", t}, Bernoulli{0.5});
      c.spend("tokens", 1);
      own.update([&](auto& array) { array.set(9000, array[9000] + bit); });
      c.factor({"weight", t}, bit * std::log(3.0), {.barrier = true});
    }
    return own.get([](const auto& array) { return array[9000]; });
  };

  const auto exact_fit = tokens(150);
  const auto canon = std::make_shared<Canon>(app, exact_fit);
  const auto funded = worlds_model(in_world(program(model), canon));
  const SmcOptions options{.particles = 50, .seed = 1, .resample_threshold = 1};
  EXPECT_EQ(checks::replayed(smc(*funded, options)) > 0, kOwning || !stacks_can_be_copied());
  EXPECT_EQ(exact_fit->statement("tokens").spent, 150);

  const auto too_little = tokens(149);
  EXPECT_THROW(smc(*in_world(model, app, too_little), options), BudgetError);
  EXPECT_EQ(too_little->statement("tokens").held, 0);
  EXPECT_EQ(canon->live, 0);
  EXPECT_EQ(alive, 0);
  EXPECT_EQ(app.get(counts)[9000], 5);
  EXPECT_EQ(app.get(counts).live_pages(), 2);

  const auto frozen = in_world(model, app);
  app.update(counts, [](auto& array) { array.set(9000, 50); });
  checks::expect_exact(*frozen, std::log(8.0), 7.25, {.particles = 4, .resample_threshold = 1},
                       300);
}

TEST(Canon, RunsThatCopyTheirStacksHaveTheirOwnWorldsAndWallets) {
  count_in_the_callers_array<false>();
}
TEST(Canon, RunsThatReplayHaveTheirOwnWorldsAndWallets) { count_in_the_callers_array<true>(); }

}  // namespace
}  // namespace worldfork
