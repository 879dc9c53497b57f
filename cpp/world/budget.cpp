#include "worldfork/world/budget.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace worldfork {
namespace {

constexpr double kMostTicks = 1e15;
constexpr double kLargestGrant = 1e18;

}  // namespace

Budget::Budget(const std::vector<Grant>& grants) {
  for (const auto& [currency, value, whole] : grants) {
    if (!(value >= 0 && value <= kLargestGrant)) {
      fail(Cause::Option, "a grant must be between 0 and 1e18, not ", currency, "=", value);
    }
    if (std::ranges::count(accounts_, currency, &Account::currency) != 0) {
      fail(Cause::Option, "the budget grants ", currency, " twice");
    }
    double scale = 1;
    while (scale * 10 * std::max(value, 1e-3) <= kMostTicks) scale *= 10;
    accounts_.push_back({.currency = currency,
                         .scale = scale,
                         .step = whole ? static_cast<Ticks>(scale) : 1,
                         .reserve = std::llround(value * scale)});
  }
}

std::size_t Budget::find(std::string_view currency) const {
  std::string granted;
  for (std::size_t i = 0; i < accounts_.size(); ++i) {
    if (accounts_[i].currency == currency) return i;
  }
  for (const Account& account : accounts_)
    granted += (granted.empty() ? "" : ", ") + account.currency;
  fail(Cause::Option, "the budget grants no '", currency, "', only: ", granted);
}

Budget::Statement Budget::statement(std::string_view currency) const {
  const std::scoped_lock lock(mutex_);
  const Account& account = accounts_[find(currency)];
  const auto units = [&](Ticks ticks) { return static_cast<double>(ticks) / account.scale; };
  return {units(account.spent), units(account.held), units(account.reserve)};
}

/// A balance in each currency. Wallets that have been copied and not yet used hold one together.
/// All but the destructor are called under the budget's lock.
struct Wallet::Purse {
  using Ticks = Budget::Ticks;
  struct Balance {
    Ticks ticks;
    std::uint64_t round;
  };

  explicit Purse(Budget& authority) : budget(authority) {
    for (const Budget::Account& account : budget.accounts_) balances.push_back({0, account.round});
    ++budget.purses_;
  }
  Purse(const Purse&) = delete;
  Purse& operator=(const Purse&) = delete;
  ~Purse() {
    const std::scoped_lock lock(budget.mutex_);
    for (std::size_t i = 0; i < balances.size(); ++i) draw(i, -ticks(i));
    --budget.purses_;
  }

  Ticks& ticks(std::size_t i) {
    const Budget::Account& account = budget.accounts_[i];
    if (balances[i].round != account.round) balances[i] = {account.share, account.round};
    return balances[i].ticks;
  }

  /// From the reserve, or back to it.
  void draw(std::size_t i, Ticks amount) {
    ticks(i) += amount;
    budget.accounts_[i].held += amount;
    budget.accounts_[i].reserve -= amount;
  }

  static Ticks share(const Budget::Account& account, Ticks total, std::size_t ways) {
    return total / static_cast<Ticks>(ways) / account.step * account.step;
  }

  void charge(std::size_t i, Ticks amount) {
    Budget::Account& account = budget.accounts_[i];
    account.spent += amount;
    if (amount <= ticks(i) + account.reserve) {
      draw(i, -std::min(amount, ticks(i)));
      account.reserve -= amount;
      return;
    }
    const Ticks left = account.reserve + account.held - amount;
    ++account.round;
    account.share = share(account, left, budget.purses_);
    account.held = account.share * static_cast<Ticks>(budget.purses_);
    account.reserve = left - account.held;
  }

  /// Makes a purse for each of `ways` holders. The remainder stays in the reserve.
  void split(std::size_t ways) {
    while (parts.size() < ways) parts.push_back(std::make_shared<Purse>(budget));
    for (std::size_t i = 0; i < balances.size(); ++i) {
      const Ticks each = share(budget.accounts_[i], ticks(i), ways);
      draw(i, -ticks(i));
      for (const auto& part : parts) part->draw(i, each);
    }
  }

  Budget& budget;
  std::vector<Balance> balances;
  std::vector<std::shared_ptr<Purse>> parts;  // that its holders have yet to take
};

Wallet::Wallet(Budget& budget) {
  const std::scoped_lock lock(budget.mutex_);
  purse_ = std::make_shared<Purse>(budget);
  for (std::size_t i = 0; i < budget.accounts_.size(); ++i) {
    purse_->draw(i, budget.accounts_[i].reserve);
  }
}

Wallet Wallet::copy() const {
  if (purse_ != nullptr && !purse_->parts.empty()) settle();
  Wallet twin;
  twin.purse_ = purse_;
  return twin;
}

void Wallet::settle() const {
  if (purse_ == nullptr || (purse_.use_count() == 1 && purse_->parts.empty())) return;
  const std::shared_ptr<Purse> joint = std::move(purse_);
  const std::scoped_lock lock(joint->budget.mutex_);
  if (joint->parts.empty()) joint->split(static_cast<std::size_t>(joint.use_count()));
  purse_ = std::move(joint->parts.back());
  joint->parts.pop_back();
}

void Wallet::spend(std::span<const Amount> amounts) const {
  settle();
  Budget& budget = purse_->budget;
  const std::scoped_lock lock(budget.mutex_);
  std::vector<Budget::Ticks> costs(budget.accounts_.size());
  for (const auto& [currency, value] : amounts) {
    const std::size_t i = budget.find(currency);
    const Budget::Account& account = budget.accounts_[i];
    if (!(value >= 0)) fail(Cause::Model, "a spend must be 0 or more, not ", currency, "=", value);
    const Budget::Ticks left = account.reserve + account.held - costs[i];
    const double ticks = std::max(std::round(value * account.scale), value > 0 ? 1.0 : 0.0);
    if (ticks > 2 * kLargestGrant || static_cast<Budget::Ticks>(ticks) > left) {
      throw BudgetError(text("the budget cannot cover ", currency, "=", value, ": ",
                             static_cast<double>(account.spent) / account.scale, " spent and ",
                             static_cast<double>(left) / account.scale,
                             " left. Grant more, or use fewer particles or draws"));
    }
    costs[i] += static_cast<Budget::Ticks>(ticks);
  }
  for (std::size_t i = 0; i < costs.size(); ++i) purse_->charge(i, costs[i]);
}

double Wallet::balance(std::string_view currency) const {
  settle();
  const Budget& budget = purse_->budget;
  const std::scoped_lock lock(budget.mutex_);
  const std::size_t i = budget.find(currency);
  return static_cast<double>(purse_->ticks(i)) / budget.accounts_[i].scale;
}

}  // namespace worldfork
