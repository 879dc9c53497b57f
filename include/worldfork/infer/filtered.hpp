#pragma once

#include <deque>
#include <span>
#include <unordered_map>
#include <vector>

#include "worldfork/infer/draws.hpp"

namespace worldfork {

/// Means and standard deviations given the data so far. A site with an integer in its address, such
/// as `("x", t)`, is summarised at the first barrier after it. Any other is summarised at every
/// barrier from then on, and its results are stacked over those barriers.
class Filtered {
 public:
  Filtered(Draws means, Draws sds) : means_(std::move(means)), sds_(std::move(sds)) {}

  bool contains(const Address& name) const { return means_.contains(name); }
  const std::vector<Address>& names() const { return means_.names(); }
  Array mean(const Address& name) const { return means_.values(name).values.row(0); }
  Array sd(const Address& name) const { return sds_.values(name).values.row(0); }
  const Draws& means() const { return means_; }
  const Draws& sds() const { return sds_; }

 private:
  Draws means_;  // as one run, to stack families in the same way
  Draws sds_;
};

/// Builds `Filtered` as a filter runs, and passes the sites in `keep` on to another sink.
class FilterLog final : public Sink {
 public:
  FilterLog(std::size_t lanes, Selector filtered, Selector keep, Sink& kept);

  std::span<double> column(const Address& address, SiteKind kind, const Shape& shape,
                           DType dtype) override;
  void put(Lane lane, const Address& address, SiteKind kind, const Array& value) override;

  /// After each advance, with the weights that it led to.
  void summarise(std::span<const double> weights, bool at_barrier);
  void select(std::span<const Lane> ancestors);
  /// Reads again, from a movable population, the sites that are summarised at every barrier.
  void refresh(Population& population);
  Filtered result() const;

  /// Its whole state: the means, the sds, and the values that it holds, summarised or not yet.
  std::vector<Generation> save() const;
  /// Of a new log: takes that state.
  void load(std::span<const Generation> state);

 private:
  struct Held {
    Address address;
    SiteKind kind;
    Shape shape;
    DType dtype;
    std::vector<double> values;   // as `Sink::column`
    std::vector<double> present;  // 1 or 0 by lane; empty when every lane has the site
    bool fresh = true;
  };
  void record(const Held& held, const Address& address, std::span<const double> weights);

  std::size_t lanes_;
  Selector filtered_;
  Selector keep_;
  Sink& kept_;
  std::deque<Held> held_;
  std::unordered_multimap<Address, std::size_t> sparse_;
  std::size_t barriers_ = 0;
  Ancestry means_{1};
  Ancestry sds_{1};
};

}  // namespace worldfork
