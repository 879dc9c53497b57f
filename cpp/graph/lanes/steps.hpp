// A live model on the graph engine. One recorded step, from a wait for data to the next, serves
// every push at which its assumptions hold.
#pragma once

#include <limits>
#include <optional>
#include <unordered_map>

#include "graph/lanes/runner.hpp"
#include "trace/leg.hpp"

namespace worldfork::lanes {

/// How a recording used the inputs that all lanes share, such as the time and the pushed value.
struct Uses {
  /// In a pattern, counter `k` is the integer `kFirstMark + k`.
  static constexpr std::int64_t kFirstMark = std::numeric_limits<std::int64_t>::min() / 2;

  /// The model read these as numbers, and found these values.
  std::vector<std::pair<Expr, double>> assumptions;
  std::vector<Expr> counters;                     ///< It put these into addresses.
  std::unordered_map<Address, Address> patterns;  ///< By the address as it was recorded.

  /// `pattern` with the values of its counters.
  Address resolve(const Address& pattern, Substitution& values) const;
};

/// The samples before the graph's first barrier are not drawn: they stand for the carried values,
/// then for the pushed ones. It returns the values to carry on.
struct RecordedStep {
  RecordedStep(std::shared_ptr<const Graph> graph, Uses uses);

  Plans plans;
  Uses uses;
  Substitution values;  ///< Of the shared inputs, at the push in progress.
};

/// Holds the carried values between pushes, and runs steps on them.
class Stepper final : public Leg, private Sink {
 public:
  /// One value for all lanes, or else an array whose first axis runs over them.
  struct Value {
    Array array;
    bool shared;
  };

  explicit Stepper(const Launch& launch) : launch_(launch), runner_(launch) {}

  std::size_t count() const { return carried_.size(); }
  bool shared(std::size_t index) const { return carried_[index].shared.has_value(); }
  /// Of every lane; or of one, without the first axis.
  Value value(std::size_t index, std::optional<Lane> only = {}) const;
  void assign(std::span<const Value> values);

  /// Starts a step whose inputs have the forms of the carried values and of `item`. False if an
  /// assumption does not hold. The carried values stay as they are until `commit`, as must `item`.
  bool begin(RecordedStep& step, std::span<const Array> item, Key key);
  void commit();

  bool advance(const Step& step) override;
  void select(std::span<const Lane> ancestors) override { cohort_->columns.select(ancestors); }
  std::string last_zero_weight() override { return runner_.last_zero().zero_weight(*plan_); }
  bool ended() const override { return cohort_->stage == plan_->schedule().stages(); }
  std::size_t missing() const override { return step_->plans.stats().missing; }

 private:
  struct Carried {
    Shape shape;
    DType dtype = DType::Real;
    std::optional<Array> shared;
    Buffer lanes;  // element by element, padded
  };

  const Array* shared_input(std::size_t index, std::span<const Array> item) const;
  void load(std::span<const Array> item);
  Substitution& shared_values();
  Address current(const Address& recorded);
  const Policy& recast(const Policy& policy);
  std::span<double> column(const Address& address, SiteKind kind, const Shape& shape,
                           DType dtype) override;
  void put(Lane lane, const Address& address, SiteKind kind, const Array& value) override;

  Launch launch_;
  Runner runner_;
  std::vector<Carried> carried_, next_;
  std::optional<Cohort> cohort_;
  std::size_t free_slots_ = 0;  // of the cohort; none after a step that failed

  RecordedStep* step_ = nullptr;
  std::span<const Array> item_;
  bool bound_ = false;  // whether the step has the shared values of this push
  Policy policy_;
  std::shared_ptr<Plan> plan_;
  Needs needs_;
  Sink* sink_ = nullptr;
};

}  // namespace worldfork::lanes
