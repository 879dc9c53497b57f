// What wf.explain needs to know of a model's latents to suggest algorithms.
#pragma once

#include <unordered_map>
#include <utility>
#include <vector>

#include "worldfork/expr/arrays.hpp"
#include "worldfork/trace/site.hpp"

namespace worldfork::bindings {

struct FamilySurvey {
  Address name;
  std::size_t entries = 0;
  std::size_t steps = 0;  ///< The stages between barriers that have one of its sites.
  double log_worlds = 0;  ///< Of the number of its values; infinite unless that is known.
  bool discrete = false;
  bool proper = true;
  bool partial = false;  ///< Whether some runs lack one of its sites.
  std::size_t last_stage = 0;
};

/// Hears the sites of one run, or of a graph.
class Survey {
 public:
  void add(const Site& site) {
    stage_ += site.barrier ? 1 : 0;
    if (site.kind != SiteKind::Sample) return;
    const auto [place, added] = places_.try_emplace(site.address.family(), families.size());
    FamilySurvey& family =
        added ? families.emplace_back(FamilySurvey{place->first}) : families[place->second];
    family.entries += site.shape.size();
    family.steps += std::exchange(family.last_stage, stage_) != stage_ ? 1 : 0;
    family.discrete |= site.law.dtype() != DType::Real;
    family.proper &= site.law.is_proper();
    family.partial |= site.reached.has_value();
    family.log_worlds += log_values(site);
  }

  std::vector<FamilySurvey> families;

 private:
  static double log_values(const Site& site) {
    if (site.law.dtype() == DType::Real) return kInfinity;
    // A closed tape takes no operation, so the bounds come from the law with NaN for latents.
    const Law law = site.law.map(
        [](const Expr& x) { return x.is_concrete() ? x : Array::full(x.shape(), kNaN); });
    const Support support = law.support();
    const double count =
        sum(broadcast_to(log(support.high - support.low + 1.0), site.batch_shape())).item();
    return support.kind == Support::Kind::Integer && !std::isnan(count) ? count : kInfinity;
  }

  std::unordered_map<Address, std::size_t> places_;
  std::size_t stage_ = 1;
};

}  // namespace worldfork::bindings
