#include "trace/steps/worker.hpp"

#include <algorithm>
#include <utility>

#include "trace/gaps.hpp"
#include "trace/lane_decision.hpp"
#include "trace/stack_room.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/savepoint/native.hpp"
#include "worldfork/trace/channel.hpp"

namespace worldfork::steps {
namespace {

/// A function that cannot be unwound goes on after an error, with zeros for its latents. It is
/// unwound all the same after this many, since it may be waiting for another value.
constexpr std::size_t kFewSites = 100;
constexpr std::size_t kMostStandIns = 100'000;

void add(std::span<double> totals, std::size_t lane, const Expr& term) {
  if (!totals.empty()) totals[lane] += term.item();
}

}  // namespace

std::string Loss::describe() const {
  const Address address = word[0] == 0 ? Address("require") : Address(word.data());
  return worldfork::describe(step < 0 ? address : Address(address).append(Part(step)), location);
}

void Worker::begin(Ledger& ledger, Key step_key, std::int64_t index, double* weights,
                   bool unwinds) {
  ledger_ = &ledger;
  key = step_key;
  step = index;
  log_weights = weights;
  named = ledger.needs_names();
  unwinds_ = unwinds;
  some_lack_weight = false;
  loss.reset();
  pardons = {};
  most_missing = 0;
  nests_sampler = false;
  if (!seen_.empty()) seen_.clear();
  origin_.next = nullptr;
  followed_ = kNoLane;
}

void Worker::work(std::size_t first, std::size_t last, Task<> runs) {
  // The ledger orders sites by the first lane to reach them, which may now be an earlier one.
  if (first < end && !seen_.empty()) {
    seen_.clear();
    origin_.next = nullptr;
  }
  const Enclosure::Scope scope(this);
  for (lane = first, end = last; lane < end;) {
    try {
      runs();
    } catch (const Abandoned&) {
      log_weights[lane++] = -kInfinity;
    } catch (...) {
      if (!error_) throw;
    }
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }
  if (named && most_missing > 0) check_gaps();
}

/// Data have the same gaps in every run. To skip one that a latent chose would favour its runs.
void Worker::check_gaps() const {
  for (const auto& [fingerprint, seen] : seen_) {
    if (seen.gaps % std::max<std::size_t>(seen.visits, 1) == 0) continue;
    fail(Cause::Data, describe(seen.entry->address, {}),
         ": the observed value has NaN in some runs only, so a latent made it; if that does mean "
         "missing, skip the site");
  }
}

void Worker::skip_missing() {
  count_missing(1);
  if (named) ++last_->gaps;
}

void Worker::follow_lane() {
  if (std::exchange(followed_, lane) == lane) return;
  last_ = &origin_;
  sites_ = missing_ = stand_ins_ = 0;
  occurrences_.forget();
}

Worker::Seen& Worker::find(std::uint64_t fingerprint) {
  Seen*& next = last_->next;
  if (next == nullptr || next->fingerprint != fingerprint) [[unlikely]] {
    next = &seen_.try_emplace(fingerprint, Seen{fingerprint}).first->second;
  }
  return *next;
}

void Worker::pass(Seen& seen) {
  seen.lane = lane;
  ++seen.visits;
  last_ = &seen;
  ++sites_;
}

bool Worker::takes_pin(const Ledger::Entry& entry) const {
  return entry.pin != nullptr && ledger_->step().policy->pins->lane.value_or(lane) == lane;
}

/// The first visit to a site is a general one, which enters it in the ledger.
double* Worker::admit(std::uint64_t fingerprint, SiteKind kind, DType dtype, const Name& name) {
  if (name.parts().empty()) return nullptr;
  follow_lane();
  Seen& seen = find(fingerprint);
  Ledger::Entry* entry = seen.entry;
  if (entry == nullptr || !entry->quick || seen.lane == lane || entry->kind != kind ||
      takes_pin(*entry)) {
    return nullptr;
  }
  const bool valued = kind == SiteKind::Sample || kind == SiteKind::Deterministic;
  if (valued && (entry->dtype != dtype || entry->shape.rank() != 0)) return nullptr;
  pass(seen);
  if (!entry->watched) return &unwatched;
  entry->reached[lane] = 1;
  return &entry->values[lane];
}

/// A witness of such a site hears each kind of law that it has, and not each lane.
const double* Worker::given(std::uint64_t fingerprint, DType dtype, std::string_view law) {
  follow_lane();
  const Seen& seen = find(fingerprint);
  const bool known = seen.law == law && seen.lane != lane && seen.entry->dtype == dtype;
  return known ? seen.entry->pin->data() : nullptr;
}

void Worker::take_given() {
  Seen& seen = *last_->next;
  pass(seen);
  if (!seen.entry->watched) return;
  seen.entry->reached[lane] = 1;
  seen.entry->values[lane] = seen.entry->pin->item();
}

Address Worker::address_of(const Name& name, Source source) {
  const Naming outer;
  return (step < 0 ? outer : outer.stepped(step))
      .address(name, Channel::locate(source), occurrences_);
}

Expr Worker::visit(const Name& name, Source source, MakeSite make) {
  follow_lane();
  Site site;
  try {
    Address address = address_of(name, source);
    const std::uint64_t digest =
        name.parts().empty() ? fingerprint(0, address.parts()) : fingerprint(0, name.parts());
    make(address, Channel::locate(source), site);
    Decision decision = decide_site(site, find(digest));
    if (!name.parts().empty()) last_->gaps += site.missing;
    if (decision.log_weight.item() == -kInfinity) lose_weight(name, source);
    log_weight += decision.log_weight.item();
    return std::move(decision.value);
  } catch (...) {
    if (log_weight > -kInfinity) note_error();  // a run without weight has, in effect, stopped
  }
  lose_weight(name, source);
  log_weight = -kInfinity;
  // NOLINTNEXTLINE(bugprone-std-exception-baseclass): models must not catch it
  if (unwinds_ || ++stand_ins_ > kMostStandIns) throw Abandoned{};
  Array zeros = Array::uninitialised(site.shape);
  std::ranges::fill(zeros.fill_span(), 0);
  return zeros;
}

Decision Worker::decide_site(const Site& site, Seen& seen) {
  if (sites_ > kFewSites) check_stack_room(site.address, site.location);
  if (sites_ >= ledger_->limits().sites) {
    fail(Cause::Limit, describe(site.address, site.location), ": the step has more than ",
         ledger_->limits().sites, " sites; if it does end, raise the limit `sites`");
  }
  if (named && seen.lane == lane) {
    fail(Cause::Model, describe(site.address, site.location),
         ": the step has already used this address; in a loop, add the index to the name");
  }
  const DType dtype = site.law ? site.law.dtype() : site.value.dtype();
  if (seen.entry == nullptr || !seen.entry->describes(site.kind, dtype, site.shape)) {
    seen.entry = &ledger_->enter(site.address, site.kind, dtype, site.shape, {lane, sites_});
  }
  Ledger::Entry& entry = *seen.entry;
  pass(seen);
  seen.law = entry.given ? site.law.name() : "";

  const Step& call = ledger_->step();
  const Rule* rule = entry.rule;
  if (entry.witnessed) {
    call.policy->witness(site, lane);
    rule = call.policy->rule_for(site.address, site.kind);  // the witness may have set it
  }
  Decision decision =
      decide_for_lane(site, call.policy, rule, takes_pin(entry) ? entry.pin : nullptr, lane, rng);
  check_weight(site, decision.log_weight.item());
  add(call.log_prior, lane, decision.log_prior);
  add(call.log_likelihood, lane, decision.log_likelihood);
  add(call.log_proposal, lane, decision.log_proposal);
  count_missing(incomplete_events(site));
  if (entry.watched) {
    const Array& shown = decision.shown().array();
    Ledger::Entry& column = entry.describes(site.kind, shown.dtype(), shown.shape())
                                ? entry
                                : ledger_->enter(site.address, site.kind, shown.dtype(),
                                                 shown.shape(), {lane, sites_ - 1});
    column.reached[lane] = 1;
    for (std::size_t e = 0; const double x : shown.elements()) {
      column.values[e++ * ledger_->lanes() + lane] = x;
    }
  }
  return decision;
}

void Worker::note_error() {
  const Policy* policy = ledger_->step().policy;
  try {
    throw;
  } catch (const Error& error) {
    if (error.cause() == Cause::Numerical && policy != nullptr && policy->pardons != nullptr) {
      if (pardons.count++ == 0 || lane < first_pardoned) {
        pardons.first = error.what();
        first_pardoned = lane;
      }
      return;
    }
    error_ = std::current_exception();
  } catch (...) {
    error_ = std::current_exception();
  }
  end = lane + 1;
}

void Worker::lose_weight(const Name& name, Source source) {
  some_lack_weight = true;
  if (log_weight == -kInfinity || (loss && loss->lane > lane)) return;
  loss = Loss{.location = Channel::locate(source), .step = step, .lane = lane};
  if (name.parts().empty() || !name.parts()[0].is_word()) return;
  name.parts()[0].word().copy(loss->word.data(), loss->word.size() - 1);
}

void Worker::count_missing(std::size_t count) {
  follow_lane();
  most_missing = std::max(most_missing, missing_ += count);
}

}  // namespace worldfork::steps
