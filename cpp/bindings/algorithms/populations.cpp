// What inference programs need of the core: traces, without their weights, and resampling.

#include <nanobind/stl/string.h>

#include "bindings/algorithms/numbers.hpp"
#include "bindings/algorithms/unlocked.hpp"
#include "infer/sweep.hpp"
#include "infer/tempering/traces.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/infer/kernels.hpp"

namespace worldfork::bindings {
namespace {

using tempering::TraceMover;

/// What a population and its forks share.
struct Home {
  Home(nb::object source, nb::object callback, const TemperingOptions& options)
      : model(std::move(source)), progress(std::move(callback)), pool(options.threads) {
    tempering::check(options);
    monitor.executor = &pool;
  }

  nb::object model, progress;
  const Model& native = nb::cast<const Model&>(model);
  bool self_contained = native.self_contained();
  ThreadPool pool;
  Monitor monitor{to_progress(progress)};
};

struct Tuned {
  Tuning tuning;
};

class Runs {
 public:
  Runs(nb::object model, const TemperingOptions& options, nb::object progress)
      : home_(std::make_shared<Home>(std::move(model), std::move(progress), options)),
        traces_(unlocked_if(home_->self_contained, [&] {
          return std::make_unique<tempering::Traces>(home_->native, options,
                                                     Key::from_seed(options.seed), home_->monitor);
        })) {}
  Runs(Runs& source, std::uint64_t seed)
      : home_(source.home_),
        traces_(std::make_unique<tempering::Traces>(*source.traces_, Key::from_seed(seed))),
        unmatched_(source.unmatched_) {}
  Runs(const Runs&) = delete;
  Runs& operator=(const Runs&) = delete;

  tempering::Traces& traces() { return *traces_; }

  Tuned tune(const Kernel& kernel, double beta, nb::handle weights, std::uint64_t seed) {
    TraceMover mover(kernel, traces_->guided(), home_->monitor);
    const Array shares = to_array(weights);
    unlocked_if(home_->self_contained && kernel.concurrent, [&] {
      mover.tune(traces_->lanes(), beta, shares.elements(), Key::from_seed(seed));
    });
    return {mover.tuning()};
  }

  /// The share of proposals that were accepted.
  double move(const Kernel& kernel, const Tuned& tuned, double beta, std::size_t steps) {
    const MoveCounts counts = apply(kernels::repeat(kernel, steps), tuned, beta, {});
    return static_cast<double>(counts.accepted) / static_cast<double>(counts.proposed);
  }

  /// Each particle's log ratio.
  nb::object transport(const Kernel& kernel, double beta) {
    std::vector<double> log_ratios(traces_->lanes().size());
    apply(kernel, {}, beta, log_ratios);
    return from_numbers(log_ratios);
  }

  Posterior result(nb::handle weights) {
    for (const auto& mover : unmatched_) mover->check_names(traces_->latents());
    Posterior posterior = traces_->result(to_numbers(weights));
    posterior.engine = home_->native.engine();
    return posterior;
  }

 private:
  MoveCounts apply(const Kernel& kernel, const Tuned& tuned, double beta,
                   std::span<double> log_ratios) {
    auto mover =
        std::make_shared<TraceMover>(kernel, traces_->guided(), home_->monitor, tuned.tuning);
    const MoveCounts counts = unlocked_if(home_->self_contained && kernel.concurrent, [&] {
      return traces_->move_by(*mover, beta, 0, log_ratios);
    });
    try {
      mover->check_names(traces_->latents());
    } catch (const Error&) {
      unmatched_.push_back(std::move(mover));
    }
    return counts;
  }

  std::shared_ptr<Home> home_;
  std::unique_ptr<tempering::Traces> traces_;
  /// Those that name a site which no run has reached yet.
  std::vector<std::shared_ptr<TraceMover>> unmatched_;
};

nb::any as_any(const nb::object& value) { return nb::borrow<nb::any>(value); }

nb::any resample(nb::handle weights, std::size_t count, Resampling scheme, std::uint64_t seed,
                 const Limits& limits) {
  checked_size({.particles = count, .limits = limits});
  Resampler resampler;
  Rng rng(Key::from_seed(seed));
  const auto chosen = resampler(scheme, to_array(weights).elements(), 1, count, rng);
  return as_any(
      from_array(Array(std::vector<double>(chosen.begin(), chosen.end())).as(DType::Int)));
}

}  // namespace

void bind_populations(nb::module_& m) {
  m.def("resample", resample, "Ancestors, for weights that sum to one.");
  m.def("needs_warmup", [](const Kernel& kernel) { return kernel.needs_warmup; });
  m.def("next_step",
        [](nb::handle log_weights, nb::handle log_likelihoods, double most, double share) {
          return tempering::next_step(to_array(log_weights).elements(),
                                      to_array(log_likelihoods).elements(), most, share);
        });
  nb::class_<Tuned>(m, "Tuned").def(nb::init<>());
  nb::class_<Runs>(m, "Runs")
      .def(nb::init<nb::object, const TemperingOptions&, nb::object>())
      .def(nb::init<Runs&, std::uint64_t>())
      .def("first_log_weights",
           [](Runs& self) { return as_any(from_numbers(self.traces().log_weights())); })
      .def("log_likelihoods",
           [](Runs& self) { return as_any(from_array(Array(self.traces().log_likelihoods()))); })
      .def("zero_weight", [](Runs& self) { return self.traces().zero_weight(); })
      .def("draws", [](Runs& self) { return self.traces().draws(); })
      .def("select",
           [](Runs& self, nb::handle ancestors) {
             const std::vector<double> numbers = to_numbers(ancestors);
             self.traces().select(std::vector<Lane>(numbers.begin(), numbers.end()));
           })
      .def("tune", &Runs::tune)
      .def("move", &Runs::move)
      .def("transport", &Runs::transport)
      .def("result", &Runs::result);
}

}  // namespace worldfork::bindings
