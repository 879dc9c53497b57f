#include "worldfork/infer/filter.hpp"

#include <limits>

#include "core/ranges.hpp"
#include "infer/sweep.hpp"
#include "trace/steps/runs.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork {
namespace {

constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();

void check_limits(const Limits& limits) {
  const Limits usual;
  if (limits.graph_nodes != usual.graph_nodes || limits.fibers != usual.fibers) {
    fail(Cause::Option,
         "the limits graph_nodes and fibers would be ignored: a filter heeds sites and memory");
  }
}

/// A step model whose inputs are yet to come.
class Fed final : public Model {
 public:
  Fed(std::shared_ptr<const detail::Stepper> stepper, std::pmr::memory_resource* memory)
      : stepper_(std::move(stepper)), memory_(memory) {}

  std::string_view engine() const override { return "steps"; }
  std::unique_ptr<Population> populate(const Launch& launch) const override {
    return std::make_unique<steps::Runs>(steps::Source{stepper_, {}, memory_, &input}, launch);
  }
  std::unique_ptr<Density> density() const override {
    fail(Cause::Unsupported, "a filter has no density");
  }
  bool throws() const { return stepper_->unwinds; }

  const void* input = nullptr;

 private:
  std::shared_ptr<const detail::Stepper> stepper_;
  std::pmr::memory_resource* memory_;
};

}  // namespace

class FilterBase::Core {
 public:
  Core(std::shared_ptr<const detail::Stepper> stepper, const FilterOptions& options)
      : model_(std::move(stepper), options.memory),
        options_{.particles = options.particles,
                 .resample_threshold = options.resample_threshold,
                 .resampling = options.resampling,
                 .keep = Selector::none(),
                 .limits = options.limits},
        key_(Key::from_seed(options.seed)) {
    monitor_.executor = options.executor;
    start();
  }

  void start() {
    guarded([&] {
      sweep_.reset();
      check_limits(options_.limits);
      sweep_.emplace(model_, options_, std::exchange(key_, Key{key_.bits(0)}), monitor_);
      stepped_ = false;
      sweep_->try_advance();
      if (!sweep_->extinct()) sweep_->reserve();
      weights.resize(runs().states().size());
      publish();
    });
  }

  FilterStep push(const void* input) {
    FilterStep step;
    const double before = log_evidence;
    if (status == FilterStatus::Ok) {
      guarded([&] {
        model_.input = input;
        step.resampled = std::exchange(stepped_, true) && sweep_->degenerate();
        if (step.resampled) {
          sweep_->resample(sweep_->draw_ancestors(options_.resampling, options_.particles));
        }
        sweep_->forget_barriers();
        sweep_->try_advance();
        publish();
      });
    }
    step.status = status;
    step.ess = ess;
    step.log_evidence_increment = status == FilterStatus::Ok ? log_evidence - before : log_evidence;
    return step;
  }

  const void* first_state() { return sweep_ ? runs().states().data() : nullptr; }

  std::string error() {
    if (status != FilterStatus::Collapsed) return status == FilterStatus::Ok ? "" : error_;
    return text("every one of the ", options_.particles,
                " particles has zero weight; the last lost it at ", runs().last_zero_weight());
  }

  FilterStatus status = FilterStatus::Ok;
  double ess = 0;
  double log_evidence = 0;
  std::vector<double> weights;  // by cell

 private:
  steps::Runs& runs() { return static_cast<steps::Runs&>(sweep_->population()); }

  void publish() {
    log_evidence = sweep_->log_evidence();
    status = sweep_->extinct() ? FilterStatus::Collapsed : FilterStatus::Ok;
    if (sweep_->extinct()) {
      ess = 0;
      std::ranges::fill(weights, 0);
      return;
    }
    ess = sweep_->effective_size();
    const std::span<const double> by_lane = sweep_->weights();
    const double scale = 1 / sweep_->total_weight();
    const Lane* cells = runs().cells();
    for_each_range(
        monitor_.executor, by_lane.size(), [&, scale](std::size_t first, std::size_t count) {
          const std::span<const double> some = by_lane.subspan(first, count);
          if (cells == nullptr) {
            std::ranges::transform(some, &weights[first], [scale](double w) { return w * scale; });
          } else {
            for (const double weight : some) weights[cells[first++]] = weight * scale;
          }
        });
  }

  template <class Action>
  void guarded(const Action& action) {
    try {
      action();
    } catch (const std::exception& error) {
      stop(error.what());
      if (model_.throws()) throw;
    } catch (...) {
      stop("a function of the model threw something that is no std::exception");
      if (model_.throws()) throw;
    }
  }

  void stop(const char* why) {
    status = FilterStatus::Failed;
    ess = 0;
    log_evidence = kUnknown;
    weights.clear();
    sweep_.reset();
    error_ = why;
  }

  Fed model_;
  SmcOptions options_;
  Key key_;
  Monitor monitor_;
  std::optional<Sweep> sweep_;
  bool stepped_ = false;
  std::string error_;
};

FilterBase::FilterBase(std::shared_ptr<const detail::Stepper> stepper, const FilterOptions& options)
    : core_(std::make_unique<Core>(std::move(stepper), options)) {}
FilterBase::FilterBase(FilterBase&&) noexcept = default;
FilterBase& FilterBase::operator=(FilterBase&&) noexcept = default;
FilterBase::~FilterBase() = default;

std::span<const double> FilterBase::weights() const { return core_->weights; }
double FilterBase::ess() const { return core_->ess; }
double FilterBase::log_evidence() const { return core_->log_evidence; }
FilterStatus FilterBase::status() const { return core_->status; }
std::string FilterBase::error() const { return core_->error(); }
void FilterBase::reset() { core_->start(); }
FilterStep FilterBase::push_input(const void* input) { return core_->push(input); }
const void* FilterBase::first_state() const { return core_->first_state(); }

}  // namespace worldfork
