#include "graph/lanes/steps.hpp"

#include <algorithm>

#include "worldfork/core/error.hpp"

namespace worldfork::lanes {

Address Uses::resolve(const Address& pattern, Substitution& values) const {
  Address address;
  for (const Part& part : pattern.parts()) {
    const bool mark = !part.is_word() && part.number() >= kFirstMark &&
                      part.number() < kFirstMark + std::ssize(counters);
    address.append(
        mark ? Part(static_cast<std::int64_t>(values(counters[part.number() - kFirstMark]).item()))
             : part);
  }
  return address;
}

RecordedStep::RecordedStep(std::shared_ptr<const Graph> graph, Uses uses)
    : plans(std::move(graph)), uses(std::move(uses)), values(plans.graph()->tape) {}

Stepper::Value Stepper::value(std::size_t index, std::optional<Lane> only) const {
  const Carried& x = carried_.at(index);
  if (x.shared) return {*x.shared, true};
  const std::size_t size = x.shape.size(), count = only ? 1 : launch_.size;
  Array array = Array::uninitialised(
      only ? x.shape : Shape{static_cast<std::int64_t>(count)} + x.shape, x.dtype);
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t e = 0; e < size; ++e) {
      array.fill_span()[i * size + e] = x.lanes.data()[e * padded(launch_.size) + only.value_or(i)];
    }
  }
  return {array, false};
}

void Stepper::assign(std::span<const Value> values) {
  const std::size_t lanes = launch_.size, stride = padded(lanes);
  carried_.clear();
  for (const auto& [array, shared] : values) {
    const Shape& shape = array.shape();
    if (shared) {
      carried_.push_back({shape, array.dtype(), array, {}});
      continue;
    }
    if (shape.rank() == 0 || std::cmp_not_equal(shape[0], lanes)) {
      fail(Cause::Data, "a value of shape ", shape, " does not fit ", lanes, " particles");
    }
    const std::size_t size = array.size() / lanes;
    carried_.push_back({shape.slice(1, shape.rank()), array.dtype(), {}, Buffer(size * stride)});
    for (std::size_t e = 0; e < size; ++e) {
      double* row = carried_.back().lanes.data() + e * stride;
      for (std::size_t i = 0; i < stride; ++i) row[i] = array[(i < lanes ? i : 0) * size + e];
    }
  }
}

const Array* Stepper::shared_input(std::size_t index, std::span<const Array> item) const {
  if (index >= count()) return &item[index - count()];
  return shared(index) ? &*carried_[index].shared : nullptr;
}

Substitution& Stepper::shared_values() {
  if (std::exchange(bound_, true)) return step_->values;
  const std::vector<Site>& sites = step_->plans.graph()->sites;
  step_->values.clear();
  for (std::size_t i = 0; i < count() + item_.size(); ++i) {
    if (const Array* x = shared_input(i, item_)) step_->values.bind(sites[i].value.node(), *x);
  }
  return step_->values;
}

bool Stepper::begin(RecordedStep& step, std::span<const Array> item, Key key) {
  const std::vector<Site>& sites = step.plans.graph()->sites;
  const std::size_t inputs = count() + item.size();
  const bool watching = !launch_.watch.is_none();
  step_ = &step;
  item_ = item;
  bound_ = false;
  for (const auto& [x, found] : step.uses.assumptions) {
    if (shared_values()(x).item() != found) return false;
  }
  needs_.watched.assign(sites.size(), false);
  for (std::size_t i = inputs; i < sites.size() && watching; ++i) {
    const SiteKind kind = sites[i].kind;
    needs_.watched[i] = (kind == SiteKind::Sample || kind == SiteKind::Deterministic) &&
                        launch_.watch(current(sites[i].address), kind);
  }
  plan_ = step.plans.plan(needs_);
  runner_.reseed(key);
  load(item);
  return true;
}

/// In place of the stages before the first barrier, fills the slots that they would write.
void Stepper::load(std::span<const Array> item) {
  const Schedule& schedule = plan_->schedule();
  if (std::exchange(free_slots_, 0) <= schedule.slots()) {
    cohort_.emplace(Cohort{
        0,
        Columns(schedule.slots() + 1, launch_.size, launch_.limits.memory, launch_.executor()),
        {}});
  }
  cohort_->stage = 0;
  for (bool loaded = false; !loaded;) {
    const Stage stage = schedule.stage(cohort_->stage++);
    for (const Transfer& write : stage.writes) {
      const Node& node = (*plan_->graph().tape)[write.node];
      const Array* x = shared_input(node.dims[0], item);
      cohort_->columns.borrow(write.slot, node.size, {.shared = x != nullptr},
                              x != nullptr ? x->data() : carried_[node.dims[0]].lanes.data());
    }
    loaded = stage.barrier;
  }
}

bool Stepper::advance(const Step& step) {
  Step renamed = step;
  if (step.policy != nullptr && !step.policy->rules.empty()) renamed.policy = &recast(*step.policy);
  sink_ = step.sink;
  renamed.sink = step.sink != nullptr ? this : nullptr;
  const bool at_barrier = runner_.advance(*plan_, *cohort_, renamed, launch_.size);
  if (ended()) return at_barrier;
  // What follows the last site draws and weighs nothing, so it need not wait for a selection.
  if (const Stage next = plan_->schedule().stage(cohort_->stage); next.sites.empty()) {
    if (next.writes.empty() && next.releases.empty()) {
      ++cohort_->stage;
    } else {
      runner_.advance(*plan_, *cohort_, renamed, launch_.size);
    }
  }
  return at_barrier;
}

/// The same policy, for the addresses that the step was recorded with.
const Policy& Stepper::recast(const Policy& policy) {
  policy_ = {.temperature = policy.temperature,
             .pardons = policy.pardons,
             .witnessed = policy.witnessed,
             .witness = policy.witness};
  for (const Site& site : plan_->graph().sites) {
    if (const Rule* rule = policy.rule_for(current(site.address), site.kind))
      policy_.rules.emplace_back(*rule).where = Selector::addresses({site.address});
  }
  return policy_;
}

void Stepper::commit() {
  const Schedule& schedule = plan_->schedule();
  Columns& columns = cohort_->columns;
  const std::vector<Expr>& returns = plan_->graph().returns;
  std::vector<const Carried*> holders(schedule.slots());
  std::vector<Slot> used;
  next_.resize(returns.size());
  for (std::size_t k = 0; k < returns.size(); ++k) {
    Carried& x = next_[k];
    x.shape = returns[k].shape();
    x.dtype = returns[k].dtype();
    x.shared.reset();
    const std::optional<Slot> slot = schedule.returns()[k];
    if (!slot) {
      x.shared = returns[k].array();
      continue;
    }
    const Carried* earlier = std::exchange(holders[*slot], &x);
    if (earlier == nullptr) used.push_back(*slot);
    if (columns.known(*slot).shared) {
      x.shared = Array({columns.read(*slot).data, x.shape.size()}, x.shape, x.dtype);
    } else if (earlier == nullptr) {
      if (columns.extract(*slot, x.lanes)) continue;
      std::swap(x.lanes, carried_[(*plan_->graph().tape)[returns[k].node()].dims[0]].lanes);
    } else {
      const std::size_t size = x.shape.size() * padded(launch_.size);
      std::copy_n(earlier->lanes.data(), size, x.lanes.reserve(size));
    }
  }
  columns.release(used);
  carried_.swap(next_);
  free_slots_ = schedule.slots() + 1;
}

Address Stepper::current(const Address& recorded) {
  const auto found = step_->uses.patterns.find(recorded);
  return found == step_->uses.patterns.end() ? recorded
                                             : step_->uses.resolve(found->second, shared_values());
}

std::span<double> Stepper::column(const Address& address, SiteKind kind, const Shape& shape,
                                  DType dtype) {
  return sink_->column(current(address), kind, shape, dtype);
}

void Stepper::put(Lane lane, const Address& address, SiteKind kind, const Array& value) {
  sink_->put(lane, current(address), kind, value);
}

}  // namespace worldfork::lanes
