#include "trace/steps/ledger.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/ranges.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::steps {

void Ledger::open(const Step& step, const Launch& launch) {
  step_ = &step;
  launch_ = &launch;
  lanes_ = launch.size;
  bytes_ = 0;
  if (std::exchange(used_, 0) > 0) by_address_.clear();
}

bool Ledger::wants_terms() const {
  return !step_->log_prior.empty() || !step_->log_likelihood.empty() ||
         !step_->log_proposal.empty();
}

bool Ledger::needs_names() const {
  const Policy* policy = step_->policy;
  return wants_terms() || (step_->sink != nullptr && !launch_->watch.is_none()) ||
         (policy != nullptr && (!policy->rules.empty() || policy->temperature != 1 ||
                                !policy->witnessed.is_none() || policy->pins != nullptr));
}

bool Ledger::concurrent() const {
  const Policy* policy = step_->policy;
  const auto proposes = [](const Rule& rule) { return static_cast<bool>(rule.proposal); };
  return policy == nullptr ||
         (policy->witnessed.is_none() && std::ranges::none_of(policy->rules, proposes));
}

Ledger::Entry& Ledger::enter(const Address& address, SiteKind kind, DType dtype, const Shape& shape,
                             std::pair<Lane, std::size_t> place) {
  const std::scoped_lock lock(mutex_);
  for (auto [at, end] = by_address_.equal_range(address); at != end; ++at) {
    Entry& known = *at->second;
    if (!known.describes(kind, dtype, shape)) continue;
    known.first = std::min(known.first, place);
    return known;
  }
  if (used_ == entries_.size()) entries_.push_back(std::make_unique<Entry>());
  Entry& entry = *entries_[used_];
  entry.address = address;
  entry.kind = kind;
  entry.dtype = dtype;
  entry.shape = shape;
  entry.first = std::move(place);
  consult(entry);
  ++used_;
  by_address_.emplace(address, &entry);
  return entry;
}

void Ledger::consult(Entry& entry) {
  const Policy plain;
  const Policy& policy = step_->policy != nullptr ? *step_->policy : plain;
  const bool scored = entry.kind == SiteKind::Observe || entry.kind == SiteKind::Factor;
  entry.rule = policy.rule_for(entry.address, entry.kind);
  const bool drawn = entry.kind == SiteKind::Sample &&
                     (entry.rule == nullptr || entry.rule->action == Action::Propose);
  entry.pin = drawn && policy.pins != nullptr
                  ? policy.pins->find(entry.address, entry.shape, entry.dtype)
                  : nullptr;
  entry.witnessed = policy.witnessed(entry.address, entry.kind);
  entry.quick = entry.rule == nullptr && !entry.witnessed && !wants_terms() &&
                (!scored || policy.temperature == 1);
  entry.given =
      entry.pin != nullptr && !policy.pins->lane && entry.shape.rank() == 0 && !wants_terms();
  entry.watched = is_watchable(entry.kind, launch_->observations) && step_->sink != nullptr &&
                  launch_->watch(entry.address, entry.kind);
  if (entry.watched && scored) entry.quick = false;
  if (!entry.watched) return;
  if ((bytes_ += lanes_ * (entry.shape.size() * sizeof(double) + 1)) > launch_->limits.memory) {
    fail(Cause::Limit, "the kept sites of one step, up to ", entry.address, ", need more than ",
         launch_->limits.memory, " bytes: name fewer in keep, or raise the limit memory");
  }
  entry.values.resize(lanes_ * entry.shape.size());
  entry.reached.assign(lanes_, 0);
}

void Ledger::flush() {
  const auto used = std::span(entries_).first(used_);
  std::ranges::sort(used, {}, [](const auto& entry) { return entry->first; });
  for (const auto& entry : used) {
    if (!entry->watched) continue;
    Sink& sink = *step_->sink;
    if (std::memchr(entry->reached.data(), 0, lanes_) == nullptr) {
      double* column = sink.column(entry->address, entry->kind, entry->shape, entry->dtype).data();
      for_each_range(launch_->executor(), entry->values.size(),
                     [&](std::size_t first, std::size_t count) {
                       std::copy_n(entry->values.data() + first, count, column + first);
                     });
      continue;
    }
    for (Lane lane = 0; lane < lanes_; ++lane) {
      if (entry->reached[lane] == 0) continue;
      Array value = Array::uninitialised(entry->shape, entry->dtype);
      for (std::size_t e = 0; double& x : value.fill_span()) x = entry->values[e++ * lanes_ + lane];
      sink.put(lane, entry->address, entry->kind, value);
    }
  }
}

}  // namespace worldfork::steps
