#include "graph/density/point.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "worldfork/core/error.hpp"
#include "worldfork/dist/transform.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/expr/substitution.hpp"

namespace worldfork::joint {
namespace {

/// Gives each latent in turn the value `choose(latent, its concrete law)`.
template <class Choose>
Substitution walk(const Graph& graph, const Layout& layout, const Choose& choose) {
  Substitution values(graph.tape);
  for (const Layout::Latent& latent : layout.latents) {
    const Expr value = choose(latent, latent.site->law.map(std::ref(values)));
    values.bind(latent.site->value.node(), broadcast_to(value, latent.site->shape));
  }
  return values;
}

Expr value_at(const Layout::Latent& latent, const Law& law, std::span<const double> theta) {
  return constrain(law.support(), Array(theta.subspan(latent.first, latent.size)),
                   latent.site->shape)
      .value;
}

void store(const Layout::Latent& latent, const Law& law, const Expr& value,
           std::span<double> theta) {
  const Expr share = unconstrain(law.support(), value);
  std::ranges::copy(share.array().elements(), theta.subspan(latent.first).begin());
}

/// The value that `name` gives to the latents it names, which are stacked in the order of the
/// sites.
void distribute(const Layout& layout, const Address& name, const Array& value,
                std::vector<std::optional<Array>>& given) {
  std::vector<std::size_t> members;
  for (std::size_t i = 0; i < layout.latents.size(); ++i) {
    if (layout.latents[i].site->address.belongs_to(name)) members.push_back(i);
  }
  if (members.empty())
    fail(Cause::Option, "a starting value is given for ", name,
         ", which is not a latent of the model");

  // The integers that the name leaves out are axes, along which they increase.
  const auto integers = [&](std::size_t i) {
    std::vector<std::int64_t> numbers;
    for (const Part& part : layout.latents[i].site->address.parts()) {
      if (!part.is_word()) numbers.push_back(part.number());
    }
    return numbers;
  };
  std::ranges::stable_sort(members, {}, integers);
  for (std::size_t k = 0; k < members.size(); ++k) {
    const Site& site = *layout.latents[members[k]].site;
    const Shape& shape = value.shape();
    const std::size_t size = site.shape.size();
    const int axes = shape.rank() - site.shape.rank();
    if (axes > 0 && value.size() == members.size() * size &&
        shape.slice(axes, shape.rank()) == site.shape) {
      given[members[k]] = Array(value.elements().subspan(k * size, size), site.shape);
    } else if (shape == site.shape || shape.rank() == 0) {
      given[members[k]] = broadcast_to(value, site.shape).array();
    } else {
      fail(Cause::Option, "the starting value of ", name, " has shape ", shape, ", but ",
           describe(site.address, site.location), " has shape ", site.shape,
           members.size() > 1 ? text(", and is one of ", members.size()) : "");
    }
  }
}

}  // namespace

bool draw_reference(const Graph& graph, const Layout& layout, Key key, std::span<double> theta) {
  const auto is_proper = [](const Layout::Latent& latent) { return latent.site->law.is_proper(); };
  if (!std::ranges::all_of(layout.latents, is_proper)) return false;
  Rng rng(key);
  walk(graph, layout, [&](const Layout::Latent& latent, const Law& law) {
    if (latent.site->reached && !all(law.valid())) {  // the pseudo-prior of joint.cpp
      for (double& x : theta.subspan(latent.first, latent.size)) x = rng.normal();
      return value_at(latent, law, theta);
    }
    Expr value = law.draw(Noise(rng, latent.site->batch_shape()));
    store(latent, law, value, theta);
    return value;
  });
  return true;
}

std::vector<std::optional<Array>> named_values(const Layout& layout, const SiteValues& values) {
  std::vector<std::optional<Array>> given(layout.latents.size());
  const auto is_own = [](const Layout::Latent& latent, const auto& named) {
    return latent.site->address == named.first && latent.site->shape == named.second.shape();
  };
  if (std::ranges::equal(layout.latents, values, is_own)) {  // a whole run, which needs no search
    std::ranges::transform(values, given.begin(), &SiteValues::value_type::second);
    return given;
  }
  for (const auto& [name, value] : values) distribute(layout, name, value, given);
  return given;
}

void assign(const Graph& graph, const Layout& layout, const SiteValues& values,
            std::span<double> theta) {
  if (values.empty()) return;
  const std::vector<std::optional<Array>> given = named_values(layout, values);
  walk(graph, layout, [&](const Layout::Latent& latent, const Law& law) {
    const std::optional<Array>& wanted = given[&latent - layout.latents.data()];
    if (wanted) store(latent, law, *wanted, theta);
    Expr value = value_at(latent, law, theta);
    if (!wanted) return value;
    constexpr double kTolerance = 1e-6;
    const Expr share = Array(theta.subspan(latent.first, latent.size));
    if (!all(abs(share) < kInfinity) ||
        !all(abs(value - *wanted) <= kTolerance * (1.0 + abs(value)))) {
      fail(Cause::Option, describe(latent.site->address, latent.site->location),
           " cannot start at ", *wanted, ", which is not inside the support of ", law);
    }
    return value;
  });
}

std::vector<Site> sites_at(const Graph& graph, const Layout& layout,
                           std::span<const double> theta) {
  Substitution values = walk(graph, layout, [&](const Layout::Latent& latent, const Law& law) {
    return value_at(latent, law, theta);
  });
  std::vector<Site> sites;
  sites.reserve(graph.sites.size());
  for (const Site& site : graph.sites) {
    sites.push_back(map(site, std::ref(values)));
    sites.back().value = values(site.value);
    sites.back().proposal = {};
  }
  return sites;
}

namespace {

/// Where a site with many events first has a term that is not finite.
std::string first_bad_event(const Site& site) {
  if (!site.law) return "";
  const Expr all = site.law.log_prob(site.value);
  const Array terms = (site.present ? where(*site.present, all, 0.0) : all).array();
  const auto elements = terms.elements();
  const auto bad = std::ranges::find_if(elements, [](double x) { return !std::isfinite(x); });
  if (terms.size() == 1 || bad == elements.end()) return "";
  const auto position = static_cast<std::size_t>(bad - elements.begin());
  if (site.value.size() != terms.size()) return text(", first for event ", position);
  return text(", first for entry ", position, ", which is ", site.value.array()[position]);
}

}  // namespace

std::string describe_with_value(const Site& site) {
  return site.kind == SiteKind::Sample ? text(describe(site), ", at ", site.value) : describe(site);
}

std::optional<std::string> find_fault(const Site& site) {
  try {
    check_parameters(site);
    const double term = log_density(site, site.value).item();
    if (site.kind == SiteKind::Factor) check_weight(site, term);
    if (std::isfinite(term)) return {};
    return text(describe_with_value(site), ": the log density is ",
                std::isnan(term) ? "NaN"
                : term > 0       ? "+inf"
                                 : "-inf",
                first_bad_event(site));
  } catch (const Error& error) {
    return error.what();
  }
}

std::string zero_density(const Graph& graph, const Layout& layout, std::span<const double> theta) {
  for (const Site& site : sites_at(graph, layout, theta)) {
    check_parameters(site);
    const double term = log_density(site, site.value).item();
    check_weight(site, term);
    if (term == -kInfinity) return describe_with_value(site);
  }
  return "";
}

}  // namespace worldfork::joint
