#include "infer/particle/bank.hpp"

#include <algorithm>
#include <numeric>

namespace worldfork::particle {

/// One filter's part of a leg that has just been advanced for all.
class Bank::Share final : public Leg {
 public:
  Share(Bank& bank, Leg& leg, std::size_t index)
      : bank_(bank), leg_(leg), index_(index), first_(static_cast<Lane>(index * bank.size_)) {}

  Online& filter() const { return *bank_.members_[index_]; }
  std::size_t index() const { return index_; }
  std::span<double> log_weights() const {
    return std::span(bank_.log_weights_).subspan(first_, bank_.size_);
  }

  bool advance(const Step& step) override {
    std::ranges::copy(log_weights(), step.log_weight.begin());
    if (step.sink != nullptr) {
      for (const Column& column : bank_.journal_.generations[0].columns) give(column, *step.sink);
    }
    return bank_.at_barrier_;
  }
  void select(std::span<const Lane> ancestors) override {
    std::vector<Lane>& all = bank_.ancestors_;
    if (all.empty()) {
      all.resize(bank_.log_weights_.size());
      std::iota(all.begin(), all.end(), 0);
    }
    std::ranges::transform(ancestors, &all[first_], [this](Lane lane) { return first_ + lane; });
    std::ranges::fill(log_weights(), 0);
  }
  std::string last_zero_weight() override { return leg_.last_zero_weight(); }
  bool ended() const override { return leg_.ended(); }
  std::size_t missing() const override { return leg_.missing(); }

 private:
  void give(const Column& column, Sink& sink) const {
    const std::size_t width = column.shape.size(), size = bank_.size_;
    if (column.dense) {
      double* to = sink.column(column.address, column.kind, column.shape, column.dtype).data();
      for (std::size_t e = 0; e < width; ++e)
        std::copy_n(&column.values[e * bank_.log_weights_.size() + first_], size, to + e * size);
      return;
    }
    const std::vector<Lane>& rows = column.rows;
    for (std::size_t k = std::ranges::lower_bound(rows, first_) - rows.begin();
         k < rows.size() && rows[k] < first_ + size; ++k) {
      sink.put(
          rows[k] - first_, column.address, column.kind,
          Array(std::span(column.values).subspan(k * width, width), column.shape, column.dtype));
    }
  }

  Bank& bank_;
  Leg& leg_;
  std::size_t index_;
  Lane first_;
};

Values stack_values(const Thetas& thetas, std::size_t copies) {
  const Values& spare = std::ranges::find_if(thetas, &std::optional<Values>::has_value)->value();
  const Shape rows{static_cast<std::int64_t>(thetas.size() * copies)};
  Values stacked;
  for (std::size_t k = 0; k < spare.size(); ++k) {
    Array& all = stacked.emplace_back(Array::uninitialised(rows + spare[k].shape(), DType::Real));
    double* to = all.fill_span().data();
    for (const std::optional<Values>& values : thetas) {
      const Array& value = (values ? *values : spare)[k];
      for (std::size_t i = 0; i < copies; ++i) to = std::ranges::copy(value.elements(), to).out;
    }
  }
  return stacked;
}

Bank::Bank(std::shared_ptr<Nested> nested, Members members, std::size_t legs, Key key)
    : nested_(std::move(nested)),
      members_(std::move(members)),
      size_(nested_->filter().particles),
      legs_(legs),
      key_(key),
      policy_(nested_->filter().policy),
      monitor_(nested_->filter()),
      log_weights_(members_.size() * size_),
      journal_(log_weights_.size()) {
  collect_weights();
}

Bank::Bank(std::shared_ptr<Nested> nested, const Thetas& values, std::size_t lag, Key key,
           bool trial)
    : Bank(std::move(nested), Members(values.size()), 0, key) {
  trial_ = trial;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i]) members_[i] = new_member(*nested_, lag);
  }
  collect_weights();
  const std::size_t first = policy_.rules.size();
  nested_->parameters().pin(stack_values(values, size_), policy_);
  for (Rule& rule : std::span(policy_.rules).subspan(first)) rule.per_lane = true;
}

std::shared_ptr<Online> Bank::new_member(const Nested& nested, std::size_t lag) {
  SmcOptions options = nested.filter();
  options.policy = {};
  options.progress = {};
  options.threads = 1;
  return std::make_shared<Online>(std::move(options), lag, Key());
}

Launch Bank::launch() {
  return {.size = log_weights_.size(),
          .key = next_key(),
          .watch = nested_->filter().keep,
          .limits = nested_->filter().limits,
          .monitor = &monitor_};
}

void Bank::collect_weights() {
  for (double* to = log_weights_.data(); const auto& member : members_) {
    to = member ? std::ranges::copy(member->log_weights(), to).out
                : std::fill_n(to, size_, -kInfinity);
  }
}

std::vector<double> Bank::log_evidences() const {
  std::vector<double> result;
  for (const auto& member : members_)
    result.push_back(member ? member->log_evidence() : -kInfinity);
  return result;
}

bool Bank::pass(Leg& leg, std::vector<Share>& shares) {
  journal_.restart();
  at_barrier_ = leg.advance({.policy = &policy_, .log_weight = log_weights_, .sink = &journal_});
  nested_->prefix().close();
  ancestors_.clear();
  for (const Share& share : shares) share.filter().pass();
  if (!ancestors_.empty()) leg.select(ancestors_);
  return at_barrier_;
}

void Bank::run(Leg& leg) {
  std::vector<Share> shares;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    if (members_[i]) shares.emplace_back(*this, leg, i);
  }
  const Key key = key_.split(legs_).split(1);
  for (Share& share : shares) share.filter().begin(share, key.split(share.index()));
  const auto is_extinct = [](const Share& share) { return share.filter().sweep().extinct(); };
  const Pardons pardons = *policy_.pardons;
  try {
    if (legs_ == 0) nested_->prefix().open();
    while (pass(leg, shares) && !leg.ended()) continue;
    if (!trial_ && std::ranges::all_of(shares, is_extinct))
      nested_->refuse_extinct(leg.last_zero_weight());
    for (const Share& share : shares) share.filter().check();
  } catch (...) {
    nested_->prefix().close();
    *policy_.pardons = pardons;
    for (const Share& share : shares) share.filter().abandon();
    collect_weights();
    throw;
  }
  for (const Share& share : shares) {
    if (is_extinct(share)) {
      members_[share.index()].reset();
    } else {
      share.filter().commit();
    }
  }
  if (legs_++ == 0) policy_ = nested_->filter().policy;
}

}  // namespace worldfork::particle
