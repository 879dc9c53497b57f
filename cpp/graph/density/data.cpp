#include "graph/density/data.hpp"

#include <algorithm>
#include <functional>

#include "graph/density/joint.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/trace/ancestry.hpp"

namespace worldfork {
namespace {

template <class... Pieces>
[[noreturn]] void refuse(const Site& site, const Pieces&... cause) {
  fail(Cause::Unsupported, describe(site.address, site.location),
       ": a core-set needs per-datum terms of the likelihood, but ", cause...);
}

Expr event_terms(const Site& site) {
  if (site.kind == SiteKind::Factor) return site.value;
  if (site.present && site.missing == site.present->size())
    return Array::full(site.batch_shape(), 0);
  if (const Support support = site.law.support();
      !support.low.is_concrete() || !support.high.is_concrete()) {
    refuse(site, "its support depends on a latent, so no datum can stand for another");
  }
  const Expr terms = where(site.law.valid(), site.law.log_prob(site.value), -kInfinity);
  return broadcast_to(site.present ? where(*site.present, terms, 0.0) : terms, site.batch_shape());
}

/// The prior of `graph`, which returns the term of each datum.
Graph with_terms(const Graph& graph, std::size_t data) {
  flat::Copier copy(graph.tape);
  Graph result = joint::prior_of(graph, copy);
  std::vector<std::vector<const Site*>> families;
  std::unordered_map<Address, std::size_t> numbers;
  for (const Site& site : graph.sites) {
    if (site.kind != SiteKind::Observe && site.kind != SiteKind::Factor) continue;
    const std::size_t number =
        numbers.try_emplace(site.address.family(), families.size()).first->second;
    if (number == families.size()) families.emplace_back();
    families[number].push_back(&site);
  }
  const auto rows = static_cast<std::int64_t>(data);
  Expr total = Array::full({rows}, 0);
  for (const std::vector<const Site*>& family : families) {
    std::vector<Expr> pieces;
    pieces.reserve(family.size());
    for (const Site* site : family) pieces.push_back(event_terms(map(*site, std::ref(copy))));
    const auto by_row = [&](const Expr& x) { return x.shape().rank() > 0 && x.shape()[0] == rows; };
    if (family.size() % data == 0) {
      for (Expr& piece : pieces) piece = sum(piece);
      pieces = {flat::join(pieces)};
    } else if (!std::ranges::all_of(pieces, by_row)) {
      refuse(*family[0], "there are ", data, " data, and neither a site for each nor a first axis ",
             "of that length. Observe each datum, and put other terms in the prior");
    }
    for (const Expr& piece : pieces)
      total += sum(piece.reshaped({rows, static_cast<std::int64_t>(piece.size()) / rows}), -1);
  }
  result.returns = {total};
  return result;
}

}  // namespace

Array datum_terms(const Graph& graph, std::size_t data, const Array& theta) {
  const auto density = graph_density(std::make_shared<Graph>(with_terms(graph, data)));
  if (theta.shape().rank() != 2 || std::cmp_not_equal(theta.shape()[1], density->dimension()))
    fail(Cause::Data, "θ has shape ", theta.shape(), ", but the dimension is ",
         density->dimension());
  Ancestry none(theta.shape()[0]);
  return density->write_back(theta.elements(), {}, none).leaves[0];
}

std::shared_ptr<const Model> weighted_model(const Graph& graph, const Array& weights) {
  Graph result = with_terms(graph, weights.size());
  result.sites.push_back(factor_site("core-set", {}, result.returns[0] * Expr(weights)));
  result.returns.clear();
  return graph_model(std::make_shared<Graph>(std::move(result)));
}

}  // namespace worldfork
