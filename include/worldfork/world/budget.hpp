// Budgets. An authority outside all worlds holds the grant, and each world has a wallet: copies
// split one evenly, and a discarded world's balance goes back to the reserve.
//
// Splitting alone would starve the lineages that are copied most. So a wallet that runs short draws
// on the reserve, and if that is not enough, all that is left is split again. A spend therefore
// fails only when the whole grant cannot cover it, in whatever order the worlds run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "worldfork/core/error.hpp"

namespace worldfork {

/// A grant cannot cover a spend.
class BudgetError : public Error {
 public:
  explicit BudgetError(const std::string& message) : Error(Cause::Limit, message) {}
};

/// So much of one currency.
struct Amount {
  std::string_view currency;
  double value = 0;
};

/// The authority. Amounts are kept exactly, to 15 digits of the grant. Threads may share it.
class Budget {
 public:
  struct Grant {
    std::string currency;
    double value = 0;
    bool whole = true;  ///< Shares are rounded down to whole numbers.
  };
  /// The grant is the sum of the three.
  struct Statement {
    double spent;
    double held;  ///< By live wallets.
    double reserve;
  };

  explicit Budget(const std::vector<Grant>& grants);
  Statement statement(std::string_view currency) const;

 private:
  friend class Wallet;
  using Ticks = std::int64_t;
  struct Account {
    std::string currency;
    double scale;  // ticks in a unit
    Ticks step;    // of a share
    Ticks reserve;
    Ticks held = 0;
    Ticks spent = 0;
    std::uint64_t round = 0;  // how often all that is left has been split again
    Ticks share = 0;          // that each wallet got then
  };

  std::size_t find(std::string_view currency) const;

  mutable std::mutex mutex_;
  std::vector<Account> accounts_;
  std::size_t purses_ = 0;
};

/// One world's part of a budget, which must outlive it. It refunds itself when it goes.
class Wallet {
 public:
  Wallet() = default;
  /// Takes the whole reserve.
  explicit Wallet(Budget& budget);
  Wallet(Wallet&&) noexcept = default;
  Wallet& operator=(Wallet&&) noexcept = default;
  ~Wallet() = default;

  explicit operator bool() const { return purse_ != nullptr; }
  /// A wallet for a copy of the world. The balance is split evenly between this and all its copies
  /// when the first of them is used.
  Wallet copy() const;
  /// Makes that split now.
  void settle() const;
  /// Charges all of `amounts`, or throws and charges none.
  void spend(std::span<const Amount> amounts) const;
  double balance(std::string_view currency) const;

 private:
  struct Purse;
  mutable std::shared_ptr<Purse> purse_;
};

}  // namespace worldfork
