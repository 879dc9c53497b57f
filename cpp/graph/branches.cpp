#include "worldfork/graph/branches.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "dist/alike.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/trace/guard.hpp"

namespace worldfork {
namespace {

bool identical(const Expr& a, const Expr& b) {
  if (a.is_concrete() != b.is_concrete() || a.shape() != b.shape()) return false;
  if (!a.is_concrete()) return a.node() == b.node();
  return std::ranges::equal(a.array().elements(), b.array().elements(),
                            [](double x, double y) { return x == y || (x != x && y != y); });
}

Expr choose(const Expr& condition, const Expr& a, const Expr& b) {
  return identical(a, b) ? a : where(condition, a, b);
}

/// An infinite bound changes the kind of a support, so it cannot depend on a latent.
bool has_infinity(const Expr& x) {
  return x.is_concrete() &&
         std::ranges::any_of(x.array().elements(), [](double e) { return std::isinf(e); });
}

bool same_form(const Law& a, const Law& b) {
  return alike(a, b, [](const Expr& x, const Expr& y) {
    return identical(x, y) || (x.shape() == y.shape() && !has_infinity(x) && !has_infinity(y));
  });
}

Law blend(const Expr& condition, const Law& a, const Law& b) {
  if (!a) return a;
  std::vector<Expr> parameters;
  std::vector<Law> parts;
  parameters.reserve(a.parameters().size());
  parts.reserve(a.parts().size());
  for (std::size_t k = 0; k < a.parameters().size(); ++k) {
    parameters.push_back(choose(condition, a.parameters()[k], b.parameters()[k]));
  }
  for (std::size_t k = 0; k < a.parts().size(); ++k) {
    parts.push_back(blend(condition, a.parts()[k], b.parts()[k]));
  }
  return {a.family(), std::move(parameters), std::move(parts)};
}

std::optional<Expr> choose_mask(const Expr& condition, const std::optional<Expr>& a,
                                const std::optional<Expr>& b) {
  if (!a && !b) return {};
  return choose(condition, a.value_or(true), b.value_or(true));
}

Site merged(const Expr& condition, Site a, const Site& b) {
  a.barrier = a.barrier || b.barrier;
  a.law = blend(condition, a.law, b.law);
  a.proposal = blend(condition, a.proposal, b.proposal);
  a.value = choose(condition, a.value, b.value);
  a.present = choose_mask(condition, a.present, b.present);
  a.reached = choose_mask(condition, a.reached, b.reached);
  return a;
}

Site masked(Site site, const Expr& condition) {
  site.reached = site.reached ? condition && *site.reached : condition;
  if (site.kind == SiteKind::Factor) site.value = where(condition, site.value, 0.0);
  if (site.kind == SiteKind::Observe) {
    site.present =
        site.present ? condition && *site.present : broadcast_to(condition, site.batch_shape());
  }
  return site;
}

using Pair = std::pair<std::size_t, std::size_t>;

/// The places in the two arms of the sites that merge, in increasing order on both sides.
std::optional<std::vector<Pair>> find_pairs(std::span<const Site> first,
                                            std::span<const Site> second) {
  std::unordered_multimap<Address, std::size_t> places;
  for (std::size_t i = 0; i < first.size() && !second.empty(); ++i) {
    if (!is_guard(first[i])) places.emplace(first[i].address, i);
  }
  std::vector<Pair> pairs;
  for (std::size_t j = 0; j < second.size(); ++j) {
    const Site& site = second[j];
    const bool sample = site.kind == SiteKind::Sample;
    const auto [begin, end] = places.equal_range(site.address);
    const auto found = std::find_if(begin, end, [&](const auto& entry) {
      const Site& other = first[entry.second];
      return sample ? identical(other.value, site.value) : can_merge(other, site);
    });
    if (found == end) continue;
    const auto crosses = [&] { return !pairs.empty() && pairs.back().first >= found->second; };
    // Samples with one input must merge, and other sites need not.
    while (sample && crosses() && first[pairs.back().first].kind != SiteKind::Sample) {
      pairs.pop_back();
    }
    if (!crosses()) {
      pairs.emplace_back(found->second, j);
    } else if (sample) {
      return {};
    }
  }
  return pairs;
}

/// Moves the sites up to the next barrier from `arm` to `joined`. True if there was one.
bool take_step(std::span<Site>& arm, const Expr& condition, std::vector<Site>& joined) {
  while (!arm.empty()) {
    joined.push_back(masked(std::move(arm.front()), condition));
    arm = arm.subspan(1);
    if (joined.back().barrier) return true;
  }
  return false;
}

}  // namespace

std::optional<Law> choose_law(const Expr& condition, const Law& a, const Law& b) {
  return same_form(a, b) ? std::optional(blend(condition, a, b)) : std::nullopt;
}

bool can_merge(const Site& a, const Site& b) {
  if (a.kind != b.kind || a.shape != b.shape) return false;
  if (!same_form(a.law, b.law) || !same_form(a.proposal, b.proposal)) return false;
  return a.kind != SiteKind::Observe || (identical(a.value, b.value) && a.missing == b.missing);
}

std::optional<std::vector<Site>> join_arms(const Expr& condition, std::vector<Site> first,
                                           std::vector<Site> second) {
  std::optional<std::vector<Pair>> pairs = find_pairs(first, second);
  if (!pairs) return {};
  pairs->emplace_back(first.size(), second.size());
  const Expr otherwise = second.empty() ? Expr() : !condition;
  std::vector<Site> joined;
  Pair start{0, 0};
  for (const auto& [i, j] : *pairs) {
    std::span<Site> left = std::span(first).subspan(start.first, i - start.first);
    std::span<Site> right = std::span(second).subspan(start.second, j - start.second);
    while (!left.empty() || !right.empty()) {
      const bool stopped = take_step(left, condition, joined);
      const std::size_t end = joined.size();
      if (take_step(right, otherwise, joined) && stopped) joined[end - 1].barrier = false;
    }
    if (i < first.size()) joined.push_back(merged(condition, std::move(first[i]), second[j]));
    start = {i + 1, j + 1};
  }
  return joined;
}

const Site* find_occasional(std::span<const Site> sites) {
  const auto found = std::ranges::find_if(
      sites, [](const Site& site) { return site.reached && site.kind == SiteKind::Sample; });
  return found == sites.end() ? nullptr : &*found;
}

void defer_barriers(std::span<Site> sites) {
  // A block is a series of barriers under one mask. A group of blocks ends at a sample or a barrier
  // that every run has, and where a family comes again: that is the next turn of a loop.
  std::vector<Site*> group;
  std::unordered_set<Address> families;  // with which its blocks begin
  const auto end_group = [&] {
    if (families.size() > 1) {
      for (Site* site : std::span(group).first(group.size() - 1)) site->barrier = false;
    }
    group.clear();
    families.clear();
  };
  for (Site& site : sites) {
    if (!site.reached) {
      if (!group.empty() && (site.barrier || site.kind == SiteKind::Sample)) end_group();
    } else if (site.barrier) {
      if (group.empty() || !identical(*group.back()->reached, *site.reached)) {
        if (families.contains(site.address.family())) end_group();
        families.insert(site.address.family());
      }
      group.push_back(&site);
    }
  }
  end_group();
}

}  // namespace worldfork
