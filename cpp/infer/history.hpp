#pragma once

#include <deque>
#include <optional>
#include <unordered_set>

#include "trace/journal.hpp"
#include "worldfork/infer/filtered.hpp"

namespace worldfork {

/// What an online filter remembers of its particles' sites. It hears of a push once that is whole.
class History {
 public:
  using Generations = std::vector<Generation>;
  struct Saved {
    Generations paths;
    std::vector<Generations> recent;  ///< By push.
    Generations filter;               ///< As `FilterLog::save`, if anything is filtered.
  };

  /// With a `lag`, the paths hold only that many last pushes, and the sites that do not recur.
  History(std::size_t lanes, Selector keep, Selector filtered, std::size_t lag, std::size_t memory);
  History(const History&) = delete;
  History& operator=(const History&) = delete;

  /// Throws if every run has used an address that it used at an earlier push.
  void check_addresses(const Journal& push) const;
  /// Push 0 is the run up to the first wait. Each generation but the last ended at a barrier, and
  /// if anything is filtered, `weights` are those there. It may take the generations of `push`, and
  /// leave others.
  void add(std::size_t number, Journal& push, std::span<const std::vector<double>> weights);

  Ancestry paths() const;
  /// `final_weights` are empty unless the model has ended.
  std::optional<Filtered> filtered(std::span<const double> final_weights) const;
  Saved save() const;
  /// Of a new history.
  void load(Saved saved);

 private:
  void expire(const Generations& oldest, bool first);

  Selector keep_, filtered_;
  std::size_t lag_;
  Ancestry settled_;
  std::deque<Generations> recent_;
  std::optional<FilterLog> filter_log_;
  std::unordered_set<Address> plain_names_, last_addresses_;
};

}  // namespace worldfork
