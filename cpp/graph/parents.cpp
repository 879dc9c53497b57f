#include "worldfork/graph/parents.hpp"

#include <algorithm>

#include "graph/dependence.hpp"

namespace worldfork {

std::vector<std::vector<std::size_t>> site_parents(const Graph& graph) {
  using Set = Dependence::Set;
  const std::size_t count = graph.sites.size();
  std::vector<Set> labels(graph.tape->size());
  for (Set i = 0; i < count; ++i) {
    if (graph.sites[i].kind == SiteKind::Sample) labels[graph.sites[i].value.node()] = i + 1;
  }
  const Wiring wiring(graph.tape);
  const Dependence dependence(wiring, count, [&](Element input) { return labels[input.node]; });

  std::vector<std::vector<std::size_t>> parents(count);
  SetSearch search;
  std::vector<Set> used;
  const auto note = [&](const Expr& x) {
    for (std::uint32_t i = 0; !x.is_concrete() && i < x.size(); ++i) {
      used.push_back(dependence.of(wiring.views().source({x.node(), i})));
    }
    return x;
  };
  for (std::size_t i = 0; i < count; ++i) {
    Site site = graph.sites[i];
    site.proposal = {};
    used.clear();
    map(site, note);
    for (const Set set :
         search(dependence.sets(), used, [&](Set of) { return dependence.parts(of); })) {
      if (set != 0 && set <= count) parents[i].push_back(set - 1);
    }
    std::ranges::sort(parents[i]);
  }
  return parents;
}

}  // namespace worldfork
