// Conjugate updates (Gelman et al. 2013, chapters 2 and 3), found term by term as in BUGS.
//
// A rule names a family, and the form in x that one of its parameters must have. The coefficients
// of that form are never derived: they are read off the formula at two values of x. So any chain of
// affine maps, powers, masks and latent indices between a latent and its child will do.
#include "graph/moves/conjugacy.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <string_view>
#include <tuple>
#include <utility>

#include "graph/intrinsics.hpp"
#include "graph/moves/forms.hpp"
#include "worldfork/dist/continuous.hpp"
#include "worldfork/dist/multivariate.hpp"
#include "worldfork/dist/positive.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::moves {
namespace {

using namespace flat;
using Kind = Conjugacy::Kind;

/// So far out that a x + b gives a with all its digits.
constexpr double kFar = 0x1p300;

/// A term's parameters, then its value.
using Arguments = std::array<Expr, 3>;
constexpr std::size_t kValue = 2;
using Statistics = std::array<Expr, 2>;

struct Rule {
  std::string_view family;
  /// The argument that depends on x: `kValue` for the latent's own law.
  std::size_t argument;
  /// What the term adds to the two parameters of the conditional.
  Statistics (*add)(const Arguments& at);
  double power = 1;  ///< Of u, for the gamma rules.
};

/// u is x under a gamma prior and 1 / x under an inverse gamma. They give its concentration and
/// rate, from the arguments at u = 1.
constexpr std::array kGammaRules{
    Rule{"Gamma", kValue, [](const Arguments& at) -> Statistics { return {at[0], at[1]}; }},
    Rule{"InverseGamma", kValue, [](const Arguments& at) -> Statistics { return {at[0], at[1]}; },
         -1},
    Rule{"Exponential", kValue, [](const Arguments& at) -> Statistics { return {1.0, at[0]}; }},
    Rule{"Poisson", 0, [](const Arguments& at) -> Statistics { return {at[kValue], at[0]}; }},
    Rule{"Exponential", 0,
         [](const Arguments& at) -> Statistics { return {1.0, at[0] * at[kValue]}; }},
    Rule{"Gamma", 1, [](const Arguments& at) -> Statistics { return {at[0], at[1] * at[kValue]}; }},
    Rule{"InverseGamma", 1,
         [](const Arguments& at) -> Statistics { return {at[0], at[1] / at[kValue]}; }},
    Rule{"Normal", 1,
         [](const Arguments& at) -> Statistics {
           return {0.5, 0.5 * formula::square((at[kValue] - at[0]) / at[1])};
         },
         -0.5},
    Rule{"LogNormal", 1,
         [](const Arguments& at) -> Statistics {
           return {0.5, 0.5 * formula::square((log(at[kValue]) - at[0]) / at[1])};
         },
         -0.5},
    Rule{"HalfNormal", 0,
         [](const Arguments& at) -> Statistics {
           return {0.5, 0.5 * formula::square(at[kValue] / at[0])};
         },
         -0.5},
    Rule{"Laplace", 1,
         [](const Arguments& at) -> Statistics { return {1.0, abs(at[kValue] - at[0]) / at[1]}; },
         -1},
};

/// They give the successes and the failures.
constexpr std::array kBetaRules{
    Rule{"Beta", kValue, [](const Arguments& at) -> Statistics { return {at[0], at[1]}; }},
    Rule{"Uniform", kValue, [](const Arguments&) -> Statistics { return {1.0, 1.0}; }},
    Rule{"Bernoulli", 0,
         [](const Arguments& at) -> Statistics { return {at[kValue], 1.0 - at[kValue]}; }},
    Rule{"Binomial", 1,
         [](const Arguments& at) -> Statistics { return {at[kValue], at[0] - at[kValue]}; }},
    Rule{"Geometric", 0, [](const Arguments& at) -> Statistics { return {1.0, at[kValue]}; }},
};

/// Only the library's families have no owner, and a user's may have any name.
std::string_view family_of(const Law& law) {
  return law && law.family().use_count() == 0 ? law.name() : "";
}

std::optional<Kind> kind_of(const Law& prior) {
  const std::string_view name = family_of(prior);
  if (name == "Normal") return Kind::Normal;
  if (name == "Gamma" || name == "Exponential") return Kind::Gamma;
  if (name == "InverseGamma") return Kind::InverseGamma;
  if (name == "Beta" || name == "Uniform") return Kind::Beta;
  return name == "Dirichlet" ? std::optional(Kind::Dirichlet) : std::nullopt;
}

bool has_rule(Kind kind, std::string_view family) {
  if (kind == Kind::Normal) return family == "Normal" || family == "LogNormal";
  if (kind == Kind::Dirichlet)
    return family == "Dirichlet" || family == "Categorical" || family == "Multinomial";
  const auto rules = kind == Kind::Beta ? std::span<const Rule>(kBetaRules) : kGammaRules;
  return std::ranges::find(rules, family, &Rule::family) != rules.end();
}

/// The position in an array of shape `from` that broadcasts to position `at` of shape `to`.
std::size_t broadcast_source(const Shape& from, const Shape& to, std::size_t at) {
  std::size_t position = 0;
  for (std::size_t stride = 1, axis = 1; std::cmp_less_equal(axis, from.rank()); ++axis) {
    const std::size_t extent = from[-static_cast<int>(axis)];
    const std::size_t full = to[-static_cast<int>(axis)];
    position += extent == 1 ? 0 : at % full * stride;
    stride *= extent;
    at /= full;
  }
  return position;
}

/// Terms of one family, with their arguments entry by entry. An entry is a term, or one category
/// of it.
struct Batch {
  std::string_view family;
  bool likelihood = false;
  bool own = false;  // whether these are the units' own laws
  Indices which;     // among the colour's terms
  std::array<Elements, 3> arguments;
  Elements present;
  /// Of categories that are latent: where each term's probabilities start in `arguments[0]`.
  Indices starts;

  /// Appends one event of a block.
  void add(const Net& net, const Block& block, std::size_t event) {
    const std::vector<Expr>& parameters = block.law.parameters();
    const std::int64_t width =
        parameters.back().shape().rank() == 0 ? 1 : parameters.back().shape()[-1];
    const auto row = [&](std::size_t k) {
      return block.parameters[k] +
             broadcast_source(parameters[k].shape(), block.batch + Shape{width}, event * width);
    };
    if (family == "Categorical") {
      const Element value = arguments[kValue].emplace_back(net.operand(block.value + event));
      if (block.present) present.push_back(net.operand(*block.present + event));
      if (net.wiring().is_constant(value))
        return arguments[0].push_back(net.operand(
            row(0) + static_cast<std::size_t>(std::clamp<double>(net.wiring().constant(value), 0,
                                                                 static_cast<double>(width - 1)))));
      const auto [start, is_new] = rows_.try_emplace(row(0), arguments[0].size());
      starts.push_back(start->second);
      for (std::int64_t k = 0; is_new && k < width; ++k)
        arguments[0].push_back(net.operand(row(0) + k));
    } else if (family == "Dirichlet" || family == "Multinomial") {
      for (std::int64_t k = 0; k < width; ++k) {
        arguments[0].push_back(net.operand(row(parameters.size() - 1) + k));
        arguments[kValue].push_back(net.operand(block.value + event * width + k));
        if (block.present) present.push_back(net.operand(*block.present + event));
      }
    } else {
      for (std::size_t k = 0; k < parameters.size(); ++k) {
        arguments[k].push_back(net.operand(
            block.parameters[k] + broadcast_source(parameters[k].shape(), block.batch, event)));
      }
      arguments[kValue].push_back(net.operand(block.value + event));
      if (block.present) present.push_back(net.operand(*block.present + event));
    }
  }

 private:
  std::unordered_map<std::size_t, std::uint32_t> rows_;
};

/// Nothing if some term's family has no rule.
std::optional<std::vector<Batch>> batches_of(const Net& net, const Colour& colour, Kind kind) {
  Indices own;
  for (const auto [latent, event] : colour.units) own.push_back(net.own_term(latent) + event);
  std::ranges::sort(own);
  std::vector<Batch> batches;
  std::map<std::tuple<std::string_view, bool, bool, bool, bool>, std::size_t> numbers;
  for (std::uint32_t i = 0; const std::uint32_t term : colour.terms) {
    const Block& block = net.blocks()[net.terms()[term].block];
    const std::string_view family = family_of(block.law);
    if (!has_rule(kind, family)) return {};
    const std::size_t event = term - block.first_term;
    const bool known =
        family == "Categorical" && net.wiring().is_constant(net.operand(block.value + event));
    const bool is_own = std::ranges::binary_search(own, term);
    const auto [number, is_new] = numbers.try_emplace(
        {family, block.is_likelihood(), block.present.has_value(), known, is_own}, batches.size());
    Batch& batch = is_new ? batches.emplace_back() : batches[number->second];
    batch.family = family;
    batch.own = is_own;
    batch.likelihood = block.is_likelihood();
    batch.which.push_back(i++);
    batch.add(net, block, event);
  }
  return batches;
}

/// Records what each batch adds to the parameters of the conditionals.
class Derivation {
 public:
  Derivation(const Cone& cone, const Colour& colour, Kind kind)
      : colour_(colour),
        kind_(kind),
        forms_(cone, colour.places),
        state_(cone),
        near_(at(probe(false))),
        far_(at(probe(true))) {}

  const Expr& row() const { return state_.row(); }

  std::optional<Expr> parameters(const Batch& batch) const {
    if (!every(batch.present, &Form::free)) return {};
    if (kind_ == Kind::Dirichlet) return counts(batch);
    const std::optional<Statistics> added = kind_ == Kind::Normal ? normal(batch)
                                            : kind_ == Kind::Beta ? beta(batch)
                                                                  : gamma(batch);
    if (!added) return {};
    return join(std::array{colour_.by_unit(state_, batch.which, scored(batch, (*added)[0])),
                           colour_.by_unit(state_, batch.which, scored(batch, (*added)[1]))});
  }

 private:
  /// The two values of x. A probability is instead a negative number that tells its place.
  Expr probe(bool far) const {
    if (kind_ == Kind::Normal) return far ? kFar : 0;
    if (kind_ == Kind::Gamma || kind_ == Kind::InverseGamma) return far ? 2.0 : 1.0;
    return -1.0 - from_indices(positions(0, colour_.places.size()));
  }

  Slice at(const Expr& x) const {
    Indices order = positions(0, row().size());
    for (std::size_t i = 0;
         const std::uint32_t rank : ranks_of(state_.cone().places(), colour_.places)) {
      order[rank] = row().size() + (x.size() == 1 ? 0 : i++);
    }
    return {state_.cone(), take(join(std::array{row(), x}), order)};
  }

  bool every(const Elements& elements, const auto& test) const {
    return std::ranges::all_of(
        elements, [&](Element element) { return std::invoke(test, forms_.of(element)); });
  }
  bool others_free(const Batch& batch, std::size_t argument) const {
    for (std::size_t k = 0; k < batch.arguments.size(); ++k) {
      if (k != argument && !every(batch.arguments[k], &Form::free)) return false;
    }
    return true;
  }
  Arguments near(const Batch& batch) const {
    return {near_(batch.arguments[0]), near_(batch.arguments[1]), near_(batch.arguments[kValue])};
  }
  Expr scored(const Batch& batch, const Expr& x) const {
    return batch.present.empty() ? x : where(state_(batch.present), x, 0.0);
  }

  /// The residual is a x + b. This gives the precision, and the mean times it.
  std::optional<Statistics> normal(const Batch& batch) const {
    const auto& [loc, scale, value] = batch.arguments;
    const bool logarithmic = batch.family == "LogNormal";
    if (!every(loc, &Form::affine) || !every(scale, &Form::free) ||
        !every(value, logarithmic ? &Form::free : &Form::affine))
      return {};
    const auto slope = [&](const Elements& x) {
      return every(x, &Form::free) ? 0.0 : (far_(x) - near_(x)) * (1 / kFar);
    };
    const Expr a = (slope(value) - slope(loc)) / state_(scale);
    const Expr b = ((logarithmic ? log(near_(value)) : near_(value)) - near_(loc)) / state_(scale);
    return Statistics{a * a, -(a * b)};
  }

  std::optional<Statistics> gamma(const Batch& batch) const {
    const double sign = kind_ == Kind::Gamma ? 1 : -1;
    for (const Rule& rule : kGammaRules) {
      const Elements& varying = batch.arguments[rule.argument];
      const auto fits = [&](const Form& form) { return form.scales_as(sign * rule.power); };
      if (rule.family != batch.family || !others_free(batch, rule.argument) ||
          !every(varying, fits))
        continue;
      if (rule.argument == kValue && !batch.own) return {};
      Statistics added = rule.add(near(batch));
      if (every(varying, [](const Form& form) { return !form.free && !form.gated; })) return added;
      const Expr active = far_(varying) != near_(varying);
      return Statistics{where(active, added[0], 0.0), where(active, added[1], 0.0)};
    }
    return {};
  }

  std::optional<Statistics> beta(const Batch& batch) const {
    const Rule& rule = *std::ranges::find(kBetaRules, batch.family, &Rule::family);
    const Elements& varying = batch.arguments[rule.argument];
    if (!others_free(batch, rule.argument) || !every(varying, &Form::copy)) return {};
    if (rule.argument == kValue && !batch.own) return {};
    const Arguments arguments = near(batch);
    if (batch.family == "Uniform" &&
        (uniform_value(arguments[0]) != 0.0 || uniform_value(arguments[1]) != 1.0))
      return {};
    const Statistics added = rule.add(arguments);
    const Expr active = arguments[rule.argument] < 0.0;
    return Statistics{where(active, added[0], 0.0), where(active, added[1], 0.0)};
  }

  /// Probabilities sum to one, so only those that a value picks need be the latent's.
  std::optional<Expr> counts(const Batch& batch) const {
    const bool prior = batch.family == "Dirichlet";
    const std::size_t varying = prior ? kValue : 0;
    if (!others_free(batch, varying) || !every(batch.arguments[varying], &Form::copy) ||
        (prior && !batch.own))
      return {};
    Expr places = -1.0 - near_(batch.arguments[varying]);
    const Expr other = state_(batch.arguments[prior ? 0 : kValue]);
    if (!batch.starts.empty()) places = gather(places, from_indices(batch.starts) + other);
    return scatter(scored(batch, batch.family == "Categorical" ? 1.0 : other), places,
                   colour_.places.size());
  }

  const Colour& colour_;
  Kind kind_;
  Forms forms_;
  Slice state_, near_, far_;
};

}  // namespace

std::optional<Conjugacy> Conjugacy::find(const Net& net, const Colour& colour) {
  const std::optional<Kind> kind = kind_of(net.variable(colour.units[0].latent).site->law);
  const auto batches = kind ? batches_of(net, colour, *kind) : std::nullopt;
  if (!batches) return {};
  Elements wanted;
  for (const std::uint32_t place : colour.places) wanted.push_back(net.input(place));
  if (*kind != Kind::Dirichlet) colour.add_indices(net.wiring(), wanted);
  for (const Batch& batch : *batches) {
    for (const Elements& each : batch.arguments)
      wanted.insert(wanted.end(), each.begin(), each.end());
    wanted.insert(wanted.end(), batch.present.begin(), batch.present.end());
  }
  const Cone cone(net.wiring(), wanted);
  const Derivation derivation(cone, colour, *kind);
  const std::size_t count =
      *kind == Kind::Dirichlet ? colour.places.size() : 2 * colour.units.size();
  joint::Formula formula{derivation.row(), {0.0, 0.0}};
  for (const Batch& batch : *batches) {
    const std::optional<Expr> added = derivation.parameters(batch);
    if (!added) return {};
    Expr& total = formula.outputs[batch.likelihood ? 1 : 0];
    total = plus(total, *added);
  }
  for (Expr& output : formula.outputs) output = spread(output, count);
  Conjugacy found(*kind, colour.units.size(), Extract(formula, cone.places()));
  found.parameters_.resize(count);
  return found;
}

void Conjugacy::draw(const Run& run, Key key, std::span<double> values) {
  statistics_.load(run.state());
  statistics_.evaluate();
  const double* prior = statistics_.output(0);
  const double* likelihood = statistics_.output(1);
  for (std::size_t i = 0; i < parameters_.size(); ++i)
    parameters_[i] = prior[i] + run.temperature * likelihood[i];
  Rng rng(key);
  if (kind_ == Kind::Dirichlet) {
    const auto units = static_cast<std::int64_t>(units_);
    const Law law(dirichlet_family(), {Array(parameters_, {units, std::ssize(values) / units})});
    const Expr drawn = law.draw(Noise(rng, {units}));
    std::ranges::copy(drawn.array().elements(), values.begin());
    return;
  }
  for (std::size_t i = 0; i < units_; ++i) {
    const double first = parameters_[i], second = parameters_[units_ + i];
    values[i] = kind_ == Kind::Normal  ? second / first + rng.normal() / std::sqrt(first)
                : kind_ == Kind::Gamma ? formula::Gamma<double>{first, second}.draw(rng)
                : kind_ == Kind::Beta  ? formula::Beta<double>{first, second}.draw(rng)
                                       : formula::InverseGamma<double>{first, second}.draw(rng);
  }
}

}  // namespace worldfork::moves
