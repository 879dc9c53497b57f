// The filters of online SMC², side by side in one population: filter `i` of `N` particles has the
// lanes from `i N` on. A leg runs once for all, and each filter weighs and resamples its own lanes.
#pragma once

#include <memory>
#include <vector>

#include "infer/online.hpp"
#include "infer/particle/nested.hpp"

namespace worldfork::particle {

class Bank final : public Course {
 public:
  /// Null for a filter that has no weight.
  using Members = std::vector<std::shared_ptr<Online>>;

  /// Of filters that have run `legs` legs. Another bank that has one of them must not run again.
  Bank(std::shared_ptr<Nested> nested, Members members, std::size_t legs, Key key);
  /// Of new filters, whose parameters have these values. As a `trial`, it may lose all its weight.
  Bank(std::shared_ptr<Nested> nested, const Thetas& values, std::size_t lag, Key key, bool trial);

  /// A filter that has run no leg.
  static std::shared_ptr<Online> new_member(const Nested& nested, std::size_t lag);

  Launch launch() override;
  Key next_key() const override { return key_.split(legs_).split(0); }
  void run(Leg& leg) override;
  /// Each is relative to its own filter.
  std::span<const double> log_weights() const override { return log_weights_; }
  std::size_t legs() const override { return legs_; }

  const Members& members() const { return members_; }
  std::vector<double> log_evidences() const;

 private:
  class Share;
  void collect_weights();
  bool pass(Leg& leg, std::vector<Share>& shares);

  std::shared_ptr<Nested> nested_;
  Members members_;
  std::size_t size_;  // of each filter
  std::size_t legs_;
  Key key_;
  bool trial_ = false;
  Policy policy_;  // of the next leg
  ThreadedMonitor monitor_;
  std::vector<double> log_weights_;

  // Of the barrier in progress.
  Journal journal_;
  bool at_barrier_ = false;
  std::vector<Lane> ancestors_;  // empty until a filter resamples
};

/// Each parameter's values, with `copies` rows for each particle. One that has none takes
/// another's.
Values stack_values(const Thetas& thetas, std::size_t copies);

}  // namespace worldfork::particle
