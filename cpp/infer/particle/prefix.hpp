#pragma once

#include <optional>
#include <vector>

#include "infer/particle/parameters.hpp"
#include "worldfork/expr/substitution.hpp"

namespace worldfork::particle {

/// Sees that every run draws the parameters first. Their density then depends on nothing else.
class Prefix {
 public:
  /// Becomes the witness of `policy`.
  Prefix(Parameters& parameters, Policy& policy);
  Prefix(const Prefix&) = delete;
  Prefix& operator=(const Prefix&) = delete;

  /// These two enclose a population's first advance. With `drawn`, which its runs are pinned to,
  /// `close` gives the log density with which a run would have drawn those values.
  void open(const Values* drawn = nullptr);
  double close();

 private:
  void hear(const Site& site, std::size_t lane);
  void score(const Site& site);

  Parameters& parameters_;
  const Policy& policy_;
  bool open_ = false;
  std::size_t lane_ = 0;
  std::optional<Address> other_;  // the lane's first site that no parameter may follow

  const Values* drawn_ = nullptr;
  std::vector<bool> scored_;
  std::optional<Substitution> substitution_;
  double log_density_ = 0;
};

}  // namespace worldfork::particle
