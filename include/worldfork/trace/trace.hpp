#pragma once

#include <optional>
#include <vector>

#include "worldfork/trace/policy.hpp"
#include "worldfork/world/shared_list.hpp"

namespace worldfork {

/// What happened at one site.
struct Entry {
  Address address;
  Location location;
  SiteKind kind = SiteKind::Sample;
  Array value;                         ///< Of a factor, its log weight.
  Law law;                             ///< Empty for a factor or a deterministic site.
  double log_density = 0;              ///< Its term of the run's unnormalised density.
  std::optional<double> log_proposal;  ///< Of a value that was drawn.
  double log_likelihood = 0;           ///< Of an observation or factor, untempered.
  std::size_t barrier = 0;             ///< How many barriers the run had passed before it.
  Flags flags;

  /// Whether it is a sample that is neither observed nor constrained.
  bool latent() const { return kind == SiteKind::Sample && !flags.observed && !flags.constrained; }
};

/// The entries of one run. A copy costs O(1).
class Trace {
 public:
  std::size_t size() const { return size_; }
  /// In the order they were reached.
  std::vector<const Entry*> entries() const { return entries_.items(); }
  std::vector<const Entry*> entries(const Selector& selector) const;
  /// Null if there is none. The search starts from the newest entry.
  const Entry* find(const Address& address) const;
  /// An error names an address that is absent.
  const Entry& at(const Address& address) const;

  /// Sums over the entries.
  double log_density() const { return log_density_; }
  double log_likelihood() const { return log_likelihood_; }
  std::size_t barriers() const { return barriers_; }

  /// Sets the entry's barrier index. `barrier` says whether the site is one.
  void add(Entry entry, bool barrier);

 private:
  SharedList<Entry> entries_;
  std::size_t size_ = 0;
  std::size_t barriers_ = 0;
  double log_density_ = 0;
  double log_likelihood_ = 0;
};

}  // namespace worldfork
