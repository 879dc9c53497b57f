#include "worldfork/infer/mcmc.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/algorithms/unlocked.hpp"
#include "bindings/convert.hpp"
#include "bindings/runs/run.hpp"
#include "bindings/values/law.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::bindings {
namespace {

using nb::literals::operator""_a;

nb::dict from_values(const SiteValues& values) {
  nb::dict mapping;
  for (const auto& [name, value] : values) mapping[from_address(name)] = from_array(value);
  return mapping;
}

/// Python may keep a view, so it is lent for one call and empty afterwards.
struct LentView {
  const kernels::View* view;
  const kernels::View& operator*() const {
    if (view == nullptr)
      fail(Cause::State, "a trace was used after the proposal that received it had returned");
    return *view;
  }
};

template <class Call>
nb::object lend(const kernels::View& view, const Call& call) {
  const struct Loan {
    std::shared_ptr<LentView> lent;
    ~Loan() { lent->view = nullptr; }
  } loan{std::make_shared<LentView>(LentView{&view})};
  return call(nb::cast(loan.lent));
}

/// Lets an auxiliary program draw with `wf.sample`.
class AuxiliaryRun final : public Run {
 public:
  explicit AuxiliaryRun(const kernels::AuxiliaryDraw& draw) : draw_(draw) {}

  Expr visit(Site site) override {
    if (site.kind != SiteKind::Sample || site.proposal) {
      fail(Cause::Model, describe(site.address, site.location),
           ": an auxiliary program may only sample, with no proposal");
    }
    return draw_(site.address, site.law, site.batch_shape());
  }
  void needs_world(std::string_view feature) override {
    fail(Cause::Model, "an auxiliary program cannot use ", feature,
         ": the way back must score all its randomness");
  }

 private:
  const kernels::AuxiliaryDraw& draw_;
};

/// A kernel that holds Python code keeps its chains on the calling thread, which keeps its lock.
Kernel in_python(Kernel kernel) {
  kernel.concurrent = false;
  return kernel;
}

Kernel custom(const Selector& sites, const nb::callable& propose, bool symmetric,
              kernels::Scan scan, std::string name) {
  const auto proposal = [propose](const Array& value, const kernels::View& run) {
    return to_law(lend(run, [&](nb::handle view) { return propose(from_array(value), view); }));
  };
  return in_python(kernels::custom(sites, proposal, symmetric, scan, std::move(name)));
}

auto as_program(const nb::callable& auxiliary) {
  return [auxiliary](const kernels::View& run, const kernels::AuxiliaryDraw& draw) {
    lend(run,
         [&](nb::handle view) { return AuxiliaryRun(draw).call(auxiliary, nb::make_tuple(view)); });
  };
}

Kernel involutive(const nb::callable& auxiliary, const nb::callable& map, bool check,
                  const std::optional<nb::callable>& backward) {
  const auto apply = [map](const kernels::View& run, const SiteValues& drawn) {
    const nb::object parts =
        lend(run, [&](nb::handle view) { return map(view, from_values(drawn)); });
    kernels::Jump jump{to_site_values(parts[0]),
                       {},
                       to_site_values(parts[2]),
                       nb::cast<std::optional<double>>(parts[3])};
    for (const nb::handle name : nb::object(parts[1])) jump.removed.push_back(to_address(name));
    return jump;
  };
  kernels::Involution involution{as_program(auxiliary), apply, check};
  if (backward) involution.backward = as_program(*backward);
  return in_python(kernels::involutive(std::move(involution)));
}

Kernel delayed_acceptance(const Selector& sites, const nb::callable& cheap, double scale,
                          std::optional<std::size_t> steps) {
  const auto density = [cheap](const SiteValues& values) {
    return to_array(cheap(from_values(values))).item();
  };
  return in_python(kernels::delayed_acceptance(sites, density, scale, steps));
}

Kernel gradient_kernel(const Selector& sites, std::size_t steps, int max_depth,
                       std::optional<double> step_size, std::optional<double> target_accept,
                       MetricKind metric) {
  return kernels::hamiltonian(sites, {.steps = steps,
                                      .max_depth = max_depth,
                                      .target_accept = target_accept,
                                      .step_size = step_size,
                                      .metric = metric});
}

Posterior run(const Model& model, const Kernel* kernel, McmcOptions options, nb::handle progress) {
  options.progress = to_progress(progress);
  options.is_interruption = is_keyboard_interrupt;
  if (kernel == nullptr)
    return unlocked_if(model.self_contained(), [&] { return mh(model, options); });
  return unlocked_if(model.self_contained() && kernel->concurrent,
                     [&] { return mcmc(model, *kernel, options); });
}

/// One step from given values, with every decision left to `script`: tests sum over those.
class Stepper {
 public:
  Stepper(const Model& model, Kernel kernel, double temperature,
          std::optional<std::size_t> barriers)
      : kernel_(std::move(kernel)),
        policy_{.temperature = temperature},
        walker_(model.walker({.policy = &policy_, .barriers = barriers})) {}

  nb::dict step(const nb::dict& start, nb::handle script, std::uint64_t key) {
    if (const auto fault = walker_->start({}, to_site_values(start)))
      fail(Cause::ZeroWeight, *fault);
    const Script answers = [script](std::span<const double> probabilities) {
      return nb::cast<std::size_t>(script(std::vector(probabilities.begin(), probabilities.end())));
    };
    Chance chance(Key::from_seed(key), script.is_none() ? nullptr : &answers);
    Mover(kernel_, *walker_).step(chance);
    SiteValues end;
    for (const LatentId id : walker_->latents())
      end.emplace_back(walker_->latent(id).address, walker_->value(id));
    return from_values(end);
  }

 private:
  Kernel kernel_;
  Policy policy_;
  std::unique_ptr<Walker> walker_;
};

void bind_kernels(nb::module_& m) {
  nb::enum_<kernels::Scan>(m, "Scan")
      .value("sweep", kernels::Scan::Sweep)
      .value("random", kernels::Scan::Random);
  nb::class_<LentView>(m, "TraceView")
      .def("contains",
           [](const LentView& self, nb::handle name) { return (*self).contains(to_address(name)); })
      .def("value", [](const LentView& self,
                       nb::handle name) { return from_array((*self)[to_address(name)]); })
      .def("addresses", [](const LentView& self) {
        nb::list names;
        for (const Address& address : (*self).addresses()) names.append(from_address(address));
        return names;
      });
  const auto optional = nb::arg().none();
  nb::class_<Kernel>(m, "Kernel", "A Markov transition that leaves the posterior invariant.",
                     nb::dynamic_attr())
      .def_static("automatic", kernels::automatic)
      .def_static("prior", kernels::prior)
      .def_static("random_walk", kernels::random_walk, nb::arg(), optional, nb::arg())
      .def_static("gibbs", kernels::gibbs)
      .def_static("slice", kernels::slice, nb::arg(), optional, nb::arg())
      .def_static("conjugate", kernels::conjugate)
      .def_static("block_gibbs", kernels::block_gibbs, nb::arg(), optional, nb::arg())
      .def_static("block_random_walk", kernels::block_random_walk, nb::arg(), optional, optional)
      .def_static("delayed_acceptance", delayed_acceptance, nb::arg(), nb::arg(), nb::arg(),
                  optional)
      .def_static("custom", custom)
      .def_static("involutive", involutive, nb::arg(), nb::arg(), nb::arg(), optional)
      .def_static("hamiltonian", gradient_kernel, nb::arg(), nb::arg(), nb::arg(), optional,
                  optional, nb::arg())
      .def_static("cycle", kernels::cycle)
      .def_static("mixture", kernels::mixture)
      .def_static("repeat", kernels::repeat);
}

}  // namespace

void bind_mcmc(nb::module_& m) {
  bind_kernels(m);
  const auto nullable = nb::for_setter(nb::arg().none());
  nb::class_<McmcOptions>(m, "McmcOptions")
      .def(nb::init<>())
      .def_rw("draws", &McmcOptions::draws)
      .def_rw("warmup", &McmcOptions::warmup)
      .def_rw("chains", &McmcOptions::chains)
      .def_rw("resume", &McmcOptions::resume)
      .def_rw("first_chain", &McmcOptions::first_chain)
      .def_rw("thin", &McmcOptions::thin)
      .def_rw("seed", &McmcOptions::seed, nullable)
      .def_rw("threads", &McmcOptions::threads, nullable)
      .def_rw("keep", &McmcOptions::keep)
      .def_rw("limits", &McmcOptions::limits)
      .def("add_start", [](McmcOptions& self, const nb::dict& values) {
        self.init.push_back(to_site_values(values));
      });
  m.def("mcmc", run, "model"_a, "kernel"_a.none(), "options"_a, "progress"_a.none());
  m.def("explain_moves", explain_moves, "model"_a, "limits"_a);
  nb::class_<Stepper>(m, "Stepper")
      .def(nb::init<const Model&, Kernel, double, std::optional<std::size_t>>(), "model"_a,
           "kernel"_a, "temperature"_a = 1.0, "barriers"_a = nb::none(), nb::keep_alive<1, 2>())
      .def("step", &Stepper::step, "start"_a, "script"_a.none(), "key"_a = 0);
}

}  // namespace worldfork::bindings
