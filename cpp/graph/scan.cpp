#include "worldfork/graph/scan.hpp"

#include <algorithm>
#include <limits>
#include <unordered_set>

#include "graph/closure.hpp"
#include "trace/gaps.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/expr/substitution.hpp"
#include "worldfork/trace/guard.hpp"

namespace worldfork {
namespace {

constexpr std::size_t kNanosecondsPerNode = 100;

bool same_type(const Expr& a, const Expr& b) {
  return a.shape() == b.shape() && a.dtype() == b.dtype();
}

/// One recorded step.
class Step {
 public:
  /// `arguments` are the first step's carry, then its row of each sequence.
  Step(Recorder& recorder, const ScanBody& body, std::vector<Expr> arguments, std::size_t carried)
      : recorder_(recorder),
        mark_(std::numeric_limits<std::int64_t>::min() +
              static_cast<std::int64_t>(recorder.tape()->size())) {
    for (Expr& argument : arguments) argument = placeholder(recorder.tape(), argument);
    const std::size_t first_site = recorder.sites().size();
    const std::span<const Expr> all(arguments);
    results_ = body(mark_, all.first(carried), all.subspan(carried));
    if (results_.carry.size() != carried) {
      recorder.tape()->refuse("a step of scan changes the structure of its carry");
    }
    repeats_ = std::ranges::equal(results_.carry, all.first(carried), same_type);

    sites_ = recorder.take_sites(first_site);
    std::unordered_set<Address> addresses;
    for (const Site& site : sites_) {
      repeated_.push_back(!addresses.insert(site.address).second);
      if (site.kind == SiteKind::Sample)
        arguments.push_back(unused_inputs_.emplace_back(site.value));
    }
    closure_.emplace(recorder.tape(), arguments);
    const auto lift = [&](const Expr& x) { return closure_->lift(x); };
    for (Site& site : sites_) site = map(site, lift);
    std::ranges::transform(results_.carry, results_.carry.begin(), lift);
    std::ranges::transform(results_.outs, results_.outs.begin(), lift);
  }

  /// Whether the next step is the same function.
  bool repeats() const { return repeats_; }
  std::size_t size() const { return closure_->tape()->size() + sites_.size(); }

  /// Records step `number`.
  Scanned copy(std::int64_t number, std::span<const Expr> arguments) {
    Substitution values(closure_->tape());
    const std::vector<Expr>& inputs = closure_->inputs();
    const std::vector<Expr>& captures = closure_->captures();
    for (std::size_t i = 0; i < captures.size(); ++i) {
      values.bind(inputs[inputs.size() - captures.size() + i].node(), captures[i]);
    }
    for (std::size_t i = 0; i < arguments.size(); ++i) values.bind(inputs[i].node(), arguments[i]);

    std::size_t samples = 0;
    for (std::size_t i = 0; i < sites_.size(); ++i) {
      Site site = copy(sites_[i], number, values);
      if (repeated_[i]) recorder_.allow_again(site.address);
      if (site.kind == SiteKind::Sample) {
        const Expr value = unused_inputs_.empty()
                               ? recorder_.visit(std::move(site))
                               : recorder_.revisit(site, unused_inputs_[samples]);
        values.bind(inputs[arguments.size() + samples++].node(), value);
      } else if (!is_guard(site) || !site.value.is_concrete() || site.value.item() != 0) {
        recorder_.visit(std::move(site));
      }
    }
    unused_inputs_.clear();

    Scanned results = results_;
    std::ranges::transform(results.carry, results.carry.begin(), std::ref(values));
    std::ranges::transform(results.outs, results.outs.begin(), std::ref(values));
    return results;
  }

 private:
  Site copy(const Site& pattern, std::int64_t number, Substitution& values) const {
    Site site = map(pattern, std::ref(values));
    if (site.reached && site.reached->is_concrete()) {
      recorder_.tape()->refuse("a step of scan branches on its input");
    }
    site.address = {};
    for (const Part& part : pattern.address.parts()) {
      site.address.append(part == Part(mark_) ? Part(number) : part);
    }
    const bool new_data =
        !pattern.value.is_concrete() || (pattern.present && !pattern.present->is_concrete());
    if (site.kind != SiteKind::Observe || !new_data) return site;
    // Only now can missing and invalid data be seen.
    Site checked =
        observe_site(std::move(site.address), site.location, std::move(site.law), site.value,
                     site.present ? site.present : as_given(site.value), site.barrier);
    checked.reached = site.reached;
    return checked;
  }

  Recorder& recorder_;
  std::int64_t mark_;  // stands for the step's number in addresses; no other step has it
  std::optional<Closure> closure_;
  std::vector<Site> sites_;
  std::vector<bool> repeated_;  // by site: whether another arm had its address before it
  Scanned results_;
  std::vector<Expr> unused_inputs_;  // of the samples as first recorded, for the first copy
  bool repeats_ = false;
};

}  // namespace

Scanned record_scan(Recorder& recorder, const ScanBody& body, std::vector<Expr> carry,
                    std::span<const Expr> xs, Monitor& monitor) {
  const std::size_t carried = carry.size();
  std::optional<Step> step;
  std::vector<std::vector<Expr>> outs;
  for (std::int64_t t = 0; t < xs.front().shape()[0]; ++t) {
    std::vector<Expr> arguments = std::move(carry);
    for (const Expr& x : xs) arguments.push_back(x.is_concrete() ? Expr(x.array().row(t)) : x[t]);
    if (!step || !step->repeats()) step.emplace(recorder, body, arguments, carried);

    Scanned results = step->copy(t, arguments);
    if (t == 0) outs.resize(results.outs.size());
    if (results.outs.size() != outs.size()) {
      recorder.tape()->refuse("the steps of scan give outs of different structures");
    }
    for (std::size_t i = 0; i < outs.size(); ++i) outs[i].push_back(std::move(results.outs[i]));
    carry = std::move(results.carry);
    monitor.poll(step->size() * kNanosecondsPerNode);
  }
  Scanned result{.carry = std::move(carry)};
  for (const std::vector<Expr>& rows : outs) result.outs.push_back(stack(rows));
  return result;
}

}  // namespace worldfork
