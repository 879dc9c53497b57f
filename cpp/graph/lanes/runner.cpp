#include "graph/lanes/runner.hpp"

#include <utility>

#include "worldfork/core/error.hpp"

namespace worldfork::lanes {
namespace {

/// A value whose first axis runs over the population, as a column of the cohort.
Source spread(const Array& value, std::size_t size, Cohort& cohort) {
  const Target to = cohort.columns.temporary(size);
  for (std::size_t i = 0; i < to.stride; ++i) {
    const std::size_t member = i < cohort.columns.lanes() ? i : 0;
    const std::size_t lane = cohort.members.empty() ? member : cohort.members[member];
    for (std::size_t e = 0; e < size; ++e) to.data[e * to.stride + i] = value[lane * size + e];
  }
  return {to.data, to.stride};
}

void pardon(const Incident& failure, Plan& plan, std::size_t lanes, Pardons& pardons) {
  pardons.count += lanes;
  try {
    if (pardons.first.empty()) failure.raise(plan);
  } catch (const Error& error) {
    if (error.cause() != Cause::Numerical) throw;
    pardons.first = error.what();
  }
}

/// A column of the cohort that is one in `lane` of the population, and zero elsewhere.
Source mark(std::size_t lane, Cohort& cohort) {
  const Target to = cohort.columns.temporary(1);
  std::fill_n(to.data, to.stride, 0.0);
  if (cohort.members.empty()) to.data[lane] = 1;
  for (std::size_t i = 0; const Lane member : cohort.members) to.data[i++] = member == lane ? 1 : 0;
  return {to.data, to.stride};
}

}  // namespace

Runner::Runner(const Launch& launch, Incident last_zero)
    : key_(launch.key),
      monitor_(launch.monitor),
      machine_(launch.limits.memory, launch.monitor),
      last_zero_(std::move(last_zero)) {}

bool Runner::advance(Plan& plan, Cohort& cohort, const Step& step, std::size_t population) {
  if (step.log_weight.empty()) unweighted_.assign(cohort.columns.lanes(), 0);
  while (cohort.stage < plan.schedule().stages()) {
    const Stage stage = plan.schedule().stage(cohort.stage);
    run_stage(plan, cohort, stage, step, population);
    cohort.columns.release(stage.releases);
    ++cohort.stage;
    if (stage.barrier && !step.to_end) return true;
  }
  return false;
}

void Runner::bind_reads(const Tape& tape, Columns& columns, const Stage& stage) {
  for (const Transfer& read : stage.reads) {
    situation_.reads.push_back(columns.known(read.slot));
    // Built in place: to copy what was just written field by field stalls the processor.
    new (&inputs_.emplace_back())
        Source(read.partial ? columns.read(read.slot, tape.constant(tape.operands(read.node)[1]))
               : read.last  ? columns.read_once(read.slot)
                            : columns.read(read.slot));
  }
}

void Runner::bind_policy(const Policy& policy, Cohort& cohort, const Stage& stage,
                         std::size_t population) {
  situation_.tempered = policy.temperature != 1;
  if (situation_.tempered) inputs_.push_back({&policy.temperature, 0});
  Source pinned_lane;
  for (std::size_t i = 0; i < stage.sites.size(); ++i) {
    const Site& site = stage.sites[i];
    if (policy.witnessed(site.address, site.kind)) policy.witness(site, 0);
    if (policy.rules.empty() && policy.pins == nullptr) continue;
    const Rule* rule = policy.rule_for(site.address, site.kind);
    const bool drawn =
        site.kind == SiteKind::Sample && (rule == nullptr || rule->action == Action::Propose);
    const Array* pin = drawn && policy.pins != nullptr ? policy.pins->find(site) : nullptr;
    if (pin != nullptr && !policy.pins->lane) {
      situation_.directives.push_back(
          {.site = i, .action = Action::Constrain, .shape = site.shape});
      inputs_.push_back({pin->data(), 0});
      continue;
    }
    if (rule == nullptr && pin == nullptr) continue;
    if (rule == nullptr) rule = &own_draw_;
    Directive& directive = situation_.directives.emplace_back(
        Directive{.site = i, .action = rule->action, .symmetric = rule->symmetric});
    if (rule->action == Action::Delegate) directive.decider = rule->decider;
    if (rule->action == Action::Propose) directive.proposal = rule->proposal;
    for_each_parameter(directive.proposal, [this](const Expr& parameter) {
      inputs_.push_back({parameters_.emplace_back(parameter.array()).data(), 0});
    });
    if (pin != nullptr) {
      if (pinned_lane.data == nullptr) pinned_lane = mark(*policy.pins->lane, cohort);
      directive.pinned = true;
      inputs_.push_back({pin->data(), 0});
      inputs_.push_back(pinned_lane);
    }
    if (!directive.takes_value()) continue;
    const Shape& shape = rule->value.shape();
    directive.per_lane = rule->per_lane;
    if (rule->per_lane && (shape.rank() == 0 || std::cmp_not_equal(shape[0], population))) {
      fail(Cause::Data, describe(site.address, site.location), " needs a value for each of ",
           population, " runs, but was given shape ", shape);
    }
    directive.shape = rule->per_lane ? shape.slice(1, shape.rank()) : shape;
    inputs_.push_back(rule->per_lane ? spread(rule->value, directive.shape.size(), cohort)
                                     : Source{rule->value.data(), 0});
  }
}

void Runner::bind_outputs(const Plan& plan, const StageCode& routine, Columns& columns,
                          const Stage& stage, Sink* sink) {
  const Code& code = *routine.code;
  outputs_.clear();
  partial_.clear();
  for (std::size_t i = 0; i < stage.writes.size(); ++i) {
    outputs_.push_back(
        columns.write(stage.writes[i].slot, code.places[code.outputs[i]].size, routine.writes[i]));
  }
  auto directive = situation_.directives.begin();
  for (std::size_t i = 0; i < stage.sites.size(); ++i) {
    if (!plan.needs().watched[stage.first_site + i]) continue;
    const Site& site = stage.sites[i];
    while (directive != situation_.directives.end() && directive->site < i) ++directive;
    const bool delegated =
        directive != situation_.directives.end() && directive->site == i && directive->decider;
    const std::optional<Shape> report =
        delegated ? directive->decider->report_shape(site) : std::nullopt;
    const Shape shape = report.value_or(site.shape);
    const DType dtype = report ? DType::Real : site.law ? site.law.dtype() : site.value.dtype();
    if (site.reached) {
      auto& [values, reached] = partial_.add(site, shape, dtype, columns.lanes());
      outputs_.push_back({values.data(), columns.lanes()});
      outputs_.push_back({reached.data(), columns.lanes()});
      continue;
    }
    Target& target = outputs_.emplace_back();
    if (sink == nullptr) continue;
    target = {sink->column(site.address, site.kind, shape, dtype).data(), columns.lanes()};
  }
}

void Runner::run_stage(Plan& plan, Cohort& cohort, const Stage& stage, const Step& step,
                       std::size_t population) {
  Columns& columns = cohort.columns;
  const std::size_t lanes = columns.lanes();
  situation_.reads.clear();
  situation_.directives.clear();
  situation_.tempered = false;
  inputs_.clear();
  if (!parameters_.empty()) parameters_.clear();
  bind_reads(*plan.graph().tape, columns, stage);
  if (step.policy != nullptr) bind_policy(*step.policy, cohort, stage, population);

  std::shared_ptr<const StageCode> owner;
  const StageCode& routine = plan.routine(cohort.stage, situation_, monitor_, owner);
  bind_outputs(plan, routine, columns, stage, step.sink);
  const std::array terms{step.log_prior, step.log_likelihood, step.log_proposal};
  const std::size_t first_term = outputs_.size();
  for (std::size_t k = 0; k < terms.size() && plan.needs().densities; ++k) {
    outputs_.push_back(terms[k].empty() ? Target{} : columns.temporary(1));
  }

  Pardons* pardons = step.policy != nullptr ? step.policy->pardons : nullptr;
  const Job job{*routine.code,
                routine.pool,
                inputs_,
                outputs_,
                step.log_weight.empty() ? std::span(unweighted_) : step.log_weight,
                {key_.split(stages_run_++), 0, lanes},
                pardons != nullptr};
  const Outcome outcome = machine_.run(job);
  if (outcome.failed) {
    Incident failure;
    failure.record(cohort.stage, routine, job, *outcome.failed);
    if (pardons == nullptr) failure.raise(plan);
    pardon(failure, plan, outcome.pardoned, *pardons);
  }
  if (step.sink != nullptr) partial_.deliver(*step.sink);
  if (outcome.zeroed) last_zero_.record(cohort.stage, routine, job, *outcome.zeroed);
  for (std::size_t k = 0; first_term + k < outputs_.size(); ++k) {
    for (std::size_t i = 0; i < terms[k].size(); ++i)
      terms[k][i] += outputs_[first_term + k].data[i];
  }
  sites_run_ += stage.sites.size() * lanes;
}

}  // namespace worldfork::lanes
