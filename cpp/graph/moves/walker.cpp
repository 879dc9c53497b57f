#include "graph/moves/walker.hpp"

#include <algorithm>
#include <cmath>

#include "graph/density/point.hpp"
#include "trace/gaps.hpp"
#include "trace/given.hpp"
#include "worldfork/expr/substitution.hpp"

namespace worldfork::moves {
namespace {

/// Roughly the nanoseconds in which a first value is drawn.
constexpr std::size_t kDrawCost = 1000;

}  // namespace

std::size_t end_after(const Graph& graph, std::optional<std::size_t> barriers) {
  std::size_t end = 0;
  for (std::size_t passed = 0; end < graph.sites.size() && passed != barriers; ++end)
    passed += graph.sites[end].barrier ? 1 : 0;
  return end;
}

NetWalker::NetWalker(std::shared_ptr<const Net> net, WalkerOptions options)
    : run_(std::move(net)),
      net_(run_.net()),
      options_(std::move(options)),
      proposal_(run_),
      steady_(net_.occasional().empty()) {
  if (options_.policy != nullptr) run_.temperature = options_.policy->temperature;
  run_.set_end(end_after(net_.graph(), options_.barriers));
  for (LatentId id = 0; has(id); ++id) listable_.push_back(id);
  latents_ = listable_;
}

void NetWalker::list() {
  latents_ = listable_;
  std::erase_if(latents_, [this](LatentId id) { return !proposal_.has(id); });
  ++structure_;
}

void NetWalker::confine(std::size_t end, std::vector<LatentId> latents) {
  if (end == run_.end() && latents == listable_) return;
  run_.set_end(end);
  listable_ = std::move(latents);
  list();
}

std::optional<std::string> NetWalker::start(Key key, const SiteValues& given) {
  joint::Layout layout;
  for (const LatentId id : listable_) layout.latents.push_back({net_.variable(id).site});
  const std::vector<std::optional<Array>> named = joint::named_values(layout, given);

  Rng rng(key);
  Substitution values(net_.graph().tape);
  const std::span<double> state = run_.rewrite();
  for (auto next = named.begin(); const Variable& variable : net_.variables()) {
    if (net_.index_of(variable.site) >= run_.end()) break;
    Site site = map(*variable.site, std::ref(values));
    if (variable.role == Role::Plain && site.reached && site.reached->item() == 0) {
      ++next;
      values.bind(variable.site->value.node(), Array(run_.values(variable), site.shape));
      continue;
    }
    if (variable.role != Role::Unscored && parameters_valid(site).item() == 0) {
      // An earlier site may be the cause, as when its value is outside its support.
      const std::size_t end = run_.end();
      run_.set_end(net_.index_of(variable.site) + 1);
      const std::optional<std::string> first = fault();
      run_.set_end(end);
      return first.value_or(
          describe(site) + ": " +
          std::string(site.proposal ? site.proposal.requirement() : site.law.requirement()));
    }
    if (variable.role != Role::Plain) {
      const Rule* rule = options_.policy->rule_for(site.address, site.kind);
      site.value = decide(site, rule, rule->value, 1.0, Noise(rng), false).value;
    } else if (const std::optional<Array>& value = *next++) {
      site.value = *value;
    } else if (const Law& guide = site.proposal ? site.proposal : site.law; guide.is_proper()) {
      site.value = guide.draw(Noise(rng, site.batch_shape()));
    } else {
      site.value = interior_point(site, rng);
    }
    const std::span<const double> elements = site.value.array().elements();
    if (variable.role == Role::Plain && !variable.admits(elements)) {
      return joint::describe_with_value(site) + ": the value is outside the support";
    }
    std::ranges::copy(elements, state.begin() + variable.first);
    values.bind(variable.site->value.node(), site.value);
    if (options_.monitor != nullptr) options_.monitor->poll(kDrawCost);
  }
  relist();
  run_.expect(net_.terms().size());
  return fault();
}

std::optional<std::string> NetWalker::fault() {
  std::size_t first = run_.end();
  for (std::uint32_t i = 0; i < net_.terms().size(); ++i) {
    const Term& term = net_.terms()[i];
    const bool ignores_zero = net_.is_likelihood(i) && run_.temperature == 0;
    if (term.site >= first) continue;
    const double x = run_.term(i);
    if (!std::isfinite(x) && !(ignores_zero && x == -kInfinity)) first = term.site;
  }
  return first == run_.end() ? std::nullopt
                             : std::optional(describe_fault(net_.graph().sites[first]));
}

std::string NetWalker::describe_fault(const Site& site) const {
  Substitution values(net_.graph().tape);
  for (const Variable& variable : net_.variables()) {
    values.bind(variable.site->value.node(), Array(run_.values(variable), variable.site->shape));
  }
  Site concrete = map(site, std::ref(values));
  concrete.value = values(site.value);
  return joint::find_fault(concrete).value_or(joint::describe_with_value(concrete));
}

Array NetWalker::value(LatentId id) {
  const Variable& variable = net_.variable(id);
  return {run_.values(variable), variable.site->shape, net_.latent(id).dtype};
}

DrawLog& NetWalker::log() { return log_ ? *log_ : log_.emplace(run_, options_.watch); }

Returns NetWalker::write_back(std::span<Walker* const> chains, std::size_t draws, Sink& sink) {
  std::vector<DrawLog*> logs;
  for (Walker* chain : chains) logs.push_back(&dynamic_cast<NetWalker&>(*chain).log());
  return DrawLog::write_back(logs, draws, sink);
}

PopulationStats NetWalker::stats() const {
  PopulationStats stats;
  for (const Site& site : net_.graph().sites) {
    stats.barriers += site.barrier ? 1 : 0;
    stats.missing += incomplete_events(site);
  }
  if (!run_.invalid_state().empty()) {
    NetWalker witness(run_.shared_net(), options_);
    std::ranges::copy(run_.invalid_state(), witness.run_.rewrite().begin());
    if (const std::optional<std::string> fault = witness.fault()) stats.warnings.push_back(*fault);
  }
  return stats;
}

}  // namespace worldfork::moves
