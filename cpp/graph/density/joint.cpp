// Sites that differ only in their numbers are stacked into one before their laws are expanded, so a
// loop over a million rows records each density formula once.
//
// A latent that only some runs have keeps its place in θ. Where its arm is not taken, nothing reads
// it and it follows a pseudo-prior (Carlin and Chib 1995, JRSS B 57(3)), which leaves the other
// latents and the evidence as they are: its own law, or a standard normal on its share of θ where
// the parameters of that law are invalid.
#include "graph/density/joint.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <utility>

#include "worldfork/core/error.hpp"
#include "worldfork/dist/continuous.hpp"
#include "worldfork/dist/transform.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::joint {
namespace {

using namespace flat;

/// Whether a masked sample is scored by its own law.
Expr follows_law(const Site& site) { return *site.reached || all(site.law.valid()); }

Expr standard_normal(const Expr& x) { return sum(Normal<Expr>{0.0, 1.0}.log_prob(x)); }

/// The graph's values on a new tape, with each latent constrained from its share of θ.
struct Reparameterised {
  Reparameterised(const Graph& graph, const Layout& layout)
      : copy(graph.tape), theta(Expr::input(copy.tape(), shape_of(layout.dimension), DType::Real)) {
    for (const auto& [site, first, size, given] : layout.latents) {
      const Expr share = take(theta, positions(first, size));
      if (given) {
        copy.bind(site->value.node(), given(share));
        continue;
      }
      const Constrained constrained =
          constrain(site->law.map(std::ref(copy)).support(), share, site->shape);
      copy.bind(site->value.node(), broadcast_to(constrained.value, site->shape));
      if (site->reached) {
        log_jacobians.push_back(where(follows_law(map(*site, std::ref(copy))),
                                      constrained.log_jacobian, standard_normal(share)));
      } else if (layout.jacobians && uniform_value(constrained.log_jacobian) != 0.0) {
        log_jacobians.push_back(constrained.log_jacobian);
      }
    }
  }

  Copier copy;
  Expr theta;
  std::vector<Expr> log_jacobians;
};

using Signature = std::vector<std::intptr_t>;

void note_shape(const Expr& x, Signature& signature) {
  signature.push_back(x.shape().rank());
  for (int axis = 0; axis < x.shape().rank(); ++axis) signature.push_back(x.shape()[axis]);
}

/// False for a family with state of its own, such as a user's, which may not broadcast.
bool note_law(const Law& law, Signature& signature) {
  signature.push_back(reinterpret_cast<std::intptr_t>(law.family().get()));
  signature.push_back(static_cast<std::intptr_t>(law.parts().size()));
  for (const Expr& parameter : law.parameters()) note_shape(parameter, signature);
  return law.family().use_count() == 0 && std::ranges::all_of(law.parts(), [&](const Law& part) {
           return note_law(part, signature);
         });
}

bool identical(const Expr& a, const Expr& b) {
  if (a.is_concrete() != b.is_concrete()) return false;
  return a.is_concrete() ? std::ranges::equal(a.array().elements(), b.array().elements())
                         : a.node() == b.node();
}

/// The copies of `get(item)`, along a new first axis.
template <class Item, class Get>
Expr stacked(std::span<const Item* const> items, Copier& copy, const Get& get) {
  const Expr& first = get(*items[0]);
  const Shape shape = Shape{static_cast<std::int64_t>(items.size())} + first.shape();
  if (std::ranges::all_of(items, [&](const Item* item) { return get(*item).is_concrete(); })) {
    Array data = Array::uninitialised(shape, first.dtype());
    auto next = data.fill_span().begin();
    for (const Item* item : items)
      next = std::ranges::copy(get(*item).array().elements(), next).out;
    return data;
  }
  std::vector<NodeId> nodes;
  nodes.reserve(items.size());
  for (const Item* item : items) nodes.push_back(copy(get(*item)).node_on(*copy.tape()));
  return {copy.tape(), copy.tape()->add(Op::Concat, shape.size(), nodes), shape, first.dtype()};
}

Law stacked(std::span<const Law* const> laws, Copier& copy) {
  const Law& first = *laws[0];
  std::vector<Expr> parameters;
  for (std::size_t k = 0; k < first.parameters().size(); ++k) {
    const auto get = [k](const Law& law) -> const Expr& { return law.parameters()[k]; };
    const bool shared =
        std::ranges::all_of(laws, [&](const Law* law) { return identical(get(*law), get(first)); });
    parameters.push_back(shared ? copy(get(first)) : stacked(laws, copy, get));
  }
  std::vector<Law> parts;
  std::vector<const Law*> column(laws.size());
  for (std::size_t k = 0; k < first.parts().size(); ++k) {
    std::ranges::transform(laws, column.begin(), [k](const Law* law) { return &law->parts()[k]; });
    parts.push_back(stacked(column, copy));
  }
  return {first.family(), std::move(parameters), std::move(parts)};
}

}  // namespace

std::vector<std::vector<const Site*>> find_alike(std::span<const Site> sites) {
  std::vector<std::vector<const Site*>> sets;
  std::map<Signature, std::size_t> numbers;
  Signature signature;
  for (const Site& site : sites) {
    const bool all_missing = site.present && site.missing == site.present->size();
    if (site.kind == SiteKind::Deterministic || all_missing) continue;
    signature = {static_cast<std::intptr_t>(site.kind), site.present ? 1 : 0};
    note_shape(site.value, signature);
    const bool stacks = site.law && (site.present || !site.reached) &&
                        note_law(site.law, signature) &&
                        (site.shape.rank() == 0 || site.batch_shape().rank() == 0);
    const std::size_t number =
        stacks ? numbers.try_emplace(signature, sets.size()).first->second : sets.size();
    if (number == sets.size()) sets.emplace_back();
    sets[number].push_back(&site);
  }
  return sets;
}

Site merged(std::span<const Site* const> sites, Copier& copy) {
  const Site& first = *sites[0];
  if (sites.size() == 1) {
    Site site = map(first, std::ref(copy));
    site.value = copy(first.value);
    site.proposal = {};
    return site;
  }
  std::vector<const Law*> laws(sites.size());
  std::ranges::transform(sites, laws.begin(), [](const Site* site) { return &site->law; });
  Site site{.kind = first.kind, .law = stacked(laws, copy)};
  site.value = stacked(sites, copy, [](const Site& each) -> const Expr& { return each.value; });
  site.shape = site.value.shape();
  if (first.present) {
    site.present =
        stacked(sites, copy, [](const Site& each) -> const Expr& { return *each.present; });
  }
  return site;
}

Layout::Layout(const Graph& graph) {
  Copier copy(graph.tape);
  for (const Site& site : graph.sites) {
    if (site.kind != SiteKind::Sample) continue;
    const Support support = site.law.map(std::ref(copy)).support();
    if (!is_transformable(support)) {
      fail(Cause::Unsupported, describe(site.address, site.location), " is a latent from ",
           site.law.name(),
           support.kind == Support::Kind::Mixed ? ", which has atoms" : ", which is discrete",
           ", so it has no gradient: sum it out of the model, or use a particle method");
    }
    if (Signature form; site.reached && !(site.law.is_proper() && note_law(site.law, form))) {
      fail(Cause::Unsupported, describe(site.address, site.location),
           " is inside a branch on a latent, which under gradients needs a proper built-in "
           "distribution: draw it before the branch, or use a particle method or wf.mh");
    }
    latents.push_back({&site, dimension, unconstrained_size(support, site.shape)});
    dimension += latents.back().size;
    copy.input(site.value);
  }
}

namespace {

Formula two_terms(const Graph& graph, const Layout& layout, std::span<const Site> sites,
                  bool guided) {
  Reparameterised model(graph, layout);
  std::vector<Expr> reference = std::move(model.log_jacobians);
  std::vector<Expr> rest;
  for (const std::vector<const Site*>& alike : find_alike(sites)) {
    if (alike[0]->kind == SiteKind::Factor) {
      rest.push_back(model.copy(alike[0]->value));
      continue;
    }
    Site site = merged(alike, model.copy);
    const bool replaced =
        guided && std::ranges::all_of(alike, [](const Site* each) { return is_guided(*each); });
    for (const Site* each : std::span(alike).first(replaced ? alike.size() : 0)) {
      const Law guide = each->proposal.map(std::ref(model.copy));
      reference.push_back(sum(guide.log_prob(model.copy(each->value))));
      rest.push_back(-reference.back());
    }
    if (site.kind == SiteKind::Sample && site.reached) site.reached = follows_law(site);
    (site.kind == SiteKind::Sample && !replaced ? reference : rest)
        .push_back(where(parameters_valid(site), log_density(site, site.value), -kInfinity));
  }
  return {model.theta, {sum(join(reference)), sum(join(rest))}};
}

}  // namespace

Formula log_joint(const Graph& graph, const Layout& layout, std::span<const Site> sites) {
  return two_terms(graph, layout, sites, false);
}

Formula split_joint(const Graph& graph, const Layout& layout) {
  return two_terms(graph, layout, graph.sites, true);
}

Graph prior_of(const Graph& graph, Copier& copy) {
  Graph prior{.tape = copy.tape()};
  for (const Site& site : graph.sites) {
    if (site.kind != SiteKind::Sample) continue;
    Site& twin = prior.sites.emplace_back(map(site, std::ref(copy)));
    twin.value = copy.input(site.value);
    if (!is_guided(twin)) twin.proposal = {};
  }
  return prior;
}

Formula values_at(const Graph& graph, const Layout& layout, std::span<const Expr> values) {
  Reparameterised model(graph, layout);
  std::vector<Expr> copies;
  copies.reserve(values.size());
  for (const Expr& value : values) copies.push_back(model.copy(value));
  return {model.theta, {join(copies)}};
}

}  // namespace worldfork::joint
