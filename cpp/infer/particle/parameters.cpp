#include "infer/particle/parameters.hpp"

#include <algorithm>

#include "infer/particle/chains.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/dist/transform.hpp"

namespace worldfork::particle {
namespace {

using Kind = Support::Kind;

constexpr std::pair<const char*, Expr Support::*> kBounds[] = {{"low", &Support::low},
                                                               {"high", &Support::high}};

/// The support, where a bound that depends on a latent is infinite.
Support fixed_support(const Law& law) {
  if (law.is_concrete()) return law.support();
  const auto scratch = std::make_shared<Tape>();  // the model's own tape is closed
  const auto unknown = [&](const Expr& x) {
    return x.is_concrete() ? x : Expr::input(scratch, x.shape(), x.dtype());
  };
  Support support = law.map(unknown).support();
  if (!support.low.is_concrete()) support.low = -kInfinity;
  if (!support.high.is_concrete()) support.high = kInfinity;
  return support;
}

Support real_support(Support support) {
  if (support.kind != Kind::Integer) return support;
  return {Kind::Real, support.low.as(DType::Real), support.high + 1.0};
}

void widen(Expr& bound, const Expr& seen, double farthest) {
  if (std::ranges::equal(bound.array().elements(), seen.array().elements())) return;
  bound = where(bound == seen, bound, farthest);
}

}  // namespace

Parameters::Parameters(const Selector& selector, const Policy& policy)
    : selector_(Selector::where([selector](const Address& address, SiteKind kind) {
        return kind == SiteKind::Sample && selector(address, kind);
      })),
      tracked_(mentions_.track(selector, "parameters")),
      policy_(policy) {
  if (selector.is_none()) fail(Cause::Option, "parameters must name at least one sample site");
}

void Parameters::refuse_unreached(const Address& address, const Location& location) {
  fail(Cause::Unsupported, describe(address, location),
       " is a parameter, but some runs do not reach it: draw it in every run, or leave it out of "
       "parameters");
}

void Parameters::add(const Site& site) {
  if (closed_) refuse_unreached(site.address, site.location);
  const Rule* rule = policy_.rule_for(site.address, site.kind);
  if (rule != nullptr && rule->action != Action::Propose) {
    fail(Cause::Option, describe(site.address, site.location),
         " is a parameter, but the policy gives it a value");
  }
  const Support support = fixed_support(site.law);
  if (support.kind == Kind::Point || !is_transformable(real_support(support))) {
    fail(Cause::Unsupported, describe(site.address, site.location),
         ": a random walk cannot move a ", site.law.name(),
         "; leave it out of parameters, and the filter will draw it");
  }
  tracked_(site.address, site.kind);
  indices_.emplace(site.address, all_.size());
  all_.push_back({.address = site.address,
                  .location = site.location,
                  .where = Selector::where([own = site.address](const Address& address, SiteKind) {
                    return address == own;
                  }),
                  .shape = site.shape,
                  .support = real_support(support),
                  .whole = support.kind == Kind::Integer,
                  .improper = !site.law.is_proper() && !site.proposal && rule == nullptr,
                  .recorded = !site.law.is_concrete()});
}

void Parameters::hear(const Site& site) {
  const auto known = indices_.find(site.address);
  if (known == indices_.end()) return add(site);
  Parameter& parameter = all_[known->second];
  if (parameter.recorded && !site.reached) return;  // the arms of a branch may share an address
  const Support given = fixed_support(site.law), support = real_support(given);
  if (site.shape != parameter.shape || support.kind != parameter.support.kind ||
      parameter.whole != (given.kind == Kind::Integer)) {
    fail(Cause::Unsupported, describe(site.address, site.location),
         " is a parameter, but its shape or its kind of value differs from run to run");
  }
  widen(parameter.support.low, support.low, -kInfinity);
  widen(parameter.support.high, support.high, kInfinity);
}

void Parameters::close() {
  mentions_.check();
  if (all_.empty()) fail(Cause::Option, "parameters selects no sample that a run reached");
  closed_ = true;
}

void Parameters::save(const Values& values, ChainState& state) const {
  SiteValues& run = state.runs.emplace_back();
  for (std::size_t i = 0; i < all_.size(); ++i) {
    const Parameter& parameter = all_[i];
    run.emplace_back(parameter.address, values[i]);
    for (const auto& [side, bound] : kBounds) {
      const auto elements = (parameter.support.*bound).array().elements();
      state.tuning[Address(side).append(parameter.address)].assign(elements.begin(),
                                                                   elements.end());
    }
  }
}

void Parameters::restore(const ChainState& state) {
  std::vector<Parameter> ordered;
  for (const auto& [address, value] : state.runs.at(0)) {
    const auto known = indices_.find(address);
    if (known == indices_.end()) break;
    Parameter& parameter = ordered.emplace_back(all_.at(known->second));
    known->second = ordered.size() - 1;
    for (const auto& [side, bound] : kBounds) {
      const auto saved = state.tuning.find(Address(side).append(address));
      Expr& now = parameter.support.*bound;
      if (saved != state.tuning.end() && saved->second.size() == now.size())
        now = Array(saved->second, now.shape());
    }
  }
  if (ordered.size() != all_.size() || ordered.size() != state.runs[0].size())
    fail(Cause::Option, "parameters selects other samples than the chains to resume have moved");
  all_ = std::move(ordered);
}

Values Parameters::values_in(const Path& path) const {
  Values values;
  for (const Parameter& parameter : all_) {
    std::optional<Array> value = path.find(parameter.address);
    if (!value) refuse_unreached(parameter.address, parameter.location);
    values.push_back(std::move(*value));
  }
  return values;
}

void Parameters::pin(const Values& values, Policy& policy) const {
  for (std::size_t i = 0; i < all_.size(); ++i) {
    policy.rules.push_back({.where = all_[i].where, .value = values[i]});
  }
}

std::size_t Parameters::pin_improper(Rng& rng, Policy& policy) const {
  std::size_t count = 0;
  for (const Parameter& parameter : all_) {
    if (!parameter.improper) continue;
    std::vector<double> theta(unconstrained_size(parameter.support, parameter.shape));
    for (double& x : theta) x = 4 * rng.uniform() - 2;
    const Expr value = constrain(parameter.support, Array(theta), parameter.shape).value;
    policy.rules.push_back({.where = parameter.where, .value = value.array()});
    ++count;
  }
  return count;
}

std::vector<double> Parameters::locate(const Values& values, Rng& rng) const {
  std::vector<double> theta;
  for (std::size_t i = 0; i < all_.size(); ++i) {
    Array value(values[i].elements(), all_[i].shape);
    for (double& x : value.fill_span()) x += all_[i].whole ? rng.uniform() : 0;
    const Array share = unconstrain(all_[i].support, value).array();
    theta.insert(theta.end(), share.elements().begin(), share.elements().end());
  }
  return theta;
}

Parameters::Point Parameters::place(std::span<const double> theta) const {
  Point point;
  for (const Parameter& parameter : all_) {
    const std::size_t size = unconstrained_size(parameter.support, parameter.shape);
    const auto [value, log_jacobian] =
        constrain(parameter.support, Array(theta.first(size)), parameter.shape);
    point.values.push_back((parameter.whole ? floor(value) : value).array());
    point.log_jacobian += log_jacobian.item();
    theta = theta.subspan(size);
  }
  return point;
}

Parameters::Proposal Parameters::propose(
    const Values& from, Rng& rng,
    const std::function<std::vector<double>(std::vector<double>)>& step) const {
  const std::vector<double> start = locate(from, rng);
  std::vector<double> theta = step(start);
  Point point = place(theta);
  return {std::move(theta), std::move(point.values),
          point.log_jacobian - place(start).log_jacobian};
}

void warn_of_rejections(Posterior& posterior, double accepted, double proposed) {
  constexpr double kPoorRate = 0.02, kFewestToJudge = 100;
  if (proposed < kFewestToJudge || accepted >= kPoorRate * proposed) return;
  posterior.warnings.push_back(
      text("only ", accepted, " of ", proposed,
           " proposals were accepted, so the draws barely move: use more particles"));
}

void report_pardons(Posterior& posterior, const Pardons& pardons) {
  if (pardons.count > 0 && posterior.stats["invalid"].item() == 0) {
    posterior.warnings.push_back(
        text("runs with an invalid parameter or weight were counted as impossible; the first: ",
             pardons.first));
  }
  add_count(posterior, "invalid", pardons.count);
}

}  // namespace worldfork::particle
