// Sites, traces and policies, as handlers and kernels see them.
#include "worldfork/trace/trace.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "bindings/convert.hpp"
#include "bindings/runs/generator.hpp"
#include "bindings/values/law.hpp"
#include "bindings/values/selector.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/trace/mentions.hpp"

namespace worldfork::bindings {
namespace {

using namespace nb::literals;

/// For the stubs: a value whose type depends on the site.
nb::any untyped(nb::handle value) { return nb::borrow<nb::any>(value); }

const char* kind_name(SiteKind kind) {
  constexpr std::array kNames{"sample", "observe", "factor", "deterministic"};
  return kNames.at(static_cast<std::size_t>(kind));
}

/// What a site and its entry have in common.
template <class T>
void bind_identity(nb::class_<T>& type) {
  type.def_prop_ro("address", [](const T& x) { return untyped(from_address(x.address)); })
      .def_prop_ro(
          "kind", [](const T& x) { return kind_name(x.kind); },
          "'sample', 'observe', 'factor' or 'deterministic'.")
      .def_prop_ro("file", [](const T& x) { return x.location.file; })
      .def_prop_ro("line", [](const T& x) { return x.location.line; })
      .def_prop_ro(
          "dist", [](const T& x) { return untyped(from_law(x.law)); },
          "The distribution of a sample or an observation, otherwise None.");
}

void bind_site(nb::module_& m) {
  nb::class_<Site> site(m, "Site", "What a model says at one site, before it is decided.");
  bind_identity(site);
  site.def_ro("barrier", &Site::barrier, "Whether particles may be resampled after it.")
      .def_prop_ro(
          "proposal", [](const Site& s) { return untyped(from_law(s.proposal)); },
          "The model's own proposal for a sample, or None.")
      .def_prop_ro("shape", [](const Site& s) { return from_shape(s.shape); })
      .def_prop_ro(
          "value",
          [](const Site& s) {
            return untyped(s.kind == SiteKind::Sample ? nb::none() : from_expr(s.value));
          },
          "The datum, the log weight or the recorded value; None for a sample.")
      .def("__repr__", [](const Site& s) { return text('<', describe(s), '>'); });
}

void bind_entry(nb::module_& m) {
  nb::class_<Entry> entry(m, "Entry", "What happened at one site of a run.");
  bind_identity(entry);
#define WORLDFORK_FLAG(flag, doc) \
  def_prop_ro(#flag, [](const Entry& e) -> bool { return e.flags.flag; }, doc)
  entry.def_prop_ro("value", [](const Entry& e) { return untyped(from_array(e.value)); })
      .def_ro("log_density", &Entry::log_density, "Its term of the run's unnormalised density.")
      .def_ro("log_proposal", &Entry::log_proposal, "Of a value that was drawn, otherwise None.")
      .def_ro("log_likelihood", &Entry::log_likelihood, "Of an observation or factor, untempered.")
      .def_ro("barrier", &Entry::barrier, "How many barriers the run had passed before it.")
      .def_prop_ro("latent", &Entry::latent, "A sample that is neither observed nor constrained.")
      .WORLDFORK_FLAG(observed, "Its value is a datum.")
      .WORLDFORK_FLAG(constrained, "Its value was given.")
      .WORLDFORK_FLAG(kept, "Its value is an old one, scored again.")
      .WORLDFORK_FLAG(symmetric, "Its value came from a symmetric proposal.")
      .WORLDFORK_FLAG(factor, "It is a bare weight.")
      .WORLDFORK_FLAG(intervened, "Its value was set, with density one.")
      .WORLDFORK_FLAG(redrawn, "Its old value lost its support, and it was drawn again.")
      .def("__repr__", [](const Entry& e) {
        return text('<', kind_name(e.kind), ' ', e.address, " = ", e.value, '>');
      });
#undef WORLDFORK_FLAG
}

const Entry& entry_at(const Trace& trace, nb::handle name) {
  const Address address = to_address(name);
  if (const Entry* entry = trace.find(address)) return *entry;
  const nb::object type = nb::module_::import_("worldfork.errors").attr("UnknownSiteError");
  PyErr_SetString(type.ptr(), text("the trace has no site ", address).c_str());
  throw nb::python_error();
}

std::vector<Entry> entries(const Trace& trace, nb::handle where) {
  std::vector<Entry> found;
  for (const Entry* entry : trace.entries(where.is_none() ? Selector::all() : to_selector(where))) {
    found.push_back(*entry);
  }
  return found;
}

void bind_whole_trace(nb::module_& m) {
  nb::class_<Trace>(m, "Trace", "The sites of one run, in order. `trace[name]` is a site's value.")
      .def("__len__", &Trace::size)
      .def("__contains__",
           [](const Trace& t, nb::handle name) { return t.find(to_address(name)) != nullptr; })
      .def("__getitem__",
           [](const Trace& t, nb::handle name) {
             return untyped(from_array(entry_at(t, name).value));
           })
      .def("__iter__",
           [](const Trace& t) {
             nb::list addresses;
             for (const Entry* entry : t.entries()) addresses.append(from_address(entry->address));
             return nb::iter(addresses);
           })
      .def("entry", entry_at, "name"_a, nb::rv_policy::copy, "Everything about one site.")
      .def("entries", entries, "where"_a = nb::none(),
           "The entries that a name or a selector picks; by default all.")
      .def_prop_ro("log_density", &Trace::log_density, "The run's unnormalised log density.")
      .def_prop_ro("log_likelihood", &Trace::log_likelihood, "Of its observations and factors.")
      .def_prop_ro("barriers", &Trace::barriers, "How many barriers the run has passed.")
      .def("__repr__", [](const Trace& t) {
        return text("<Trace of ", t.size(), " sites, log density ", t.log_density(), '>');
      });
}

SiteKernel to_kernel(nb::object kernel) {
  if (kernel.is_none()) return {};
  return [kernel = std::move(kernel)](const Site& site, const Trace& trace,
                                      Rng& rng) -> std::optional<Choice> {
    const nb::object generator = make_generator([own = Rng({rng()})]() mutable { return own(); });
    const nb::object answer = kernel(Site(site), Trace(trace), generator);
    if (answer.is_none()) return std::nullopt;
    if (!nb::isinstance<nb::tuple>(answer) || nb::len(answer) != 2) {
      fail(Cause::Model, describe(site.address, site.location), ": a kernel returns None or a ",
           "pair (value, log p - log q), not ", nb::repr(answer).c_str());
    }
    return Choice{to_array(answer[0]), to_array(answer[1]).item()};
  };
}

void add_rule(Policy& policy, nb::handle where, Action action, nb::handle given, bool symmetric) {
  Rule rule{.where = to_selector(where), .action = action, .symmetric = symmetric};
  if (action == Action::Propose) {
    rule.proposal = to_law(given);
  } else if (action != Action::Predict) {
    rule.value = to_array(given);
  }
  policy.rules.push_back(std::move(rule));
}

void check_reached(const Policy& policy, const Trace& trace) {
  Mentions mentions;
  const Policy tracked = mentions.track(policy);
  for (const Entry* entry : trace.entries()) tracked.rule_for(entry->address, entry->kind);
  mentions.check();
}

void bind_policy(nb::module_& m) {
  nb::enum_<Action>(m, "Action")
      .value("intervene", Action::Intervene)
      .value("predict", Action::Predict)
      .value("constrain", Action::Constrain)
      .value("propose", Action::Propose)
      .value("keep", Action::Keep)
      .value("initial", Action::Initial);

  nb::class_<Policy>(m, "Policy")
      .def(
          "__init__",
          [](Policy* self, nb::object kernel, double temperature) {
            new (self) Policy{.kernel = to_kernel(std::move(kernel)), .temperature = temperature};
          },
          "kernel"_a.none(), "temperature"_a);
  m.def("add_rule", add_rule, "policy"_a, "where"_a, "action"_a, "given"_a.none(), "symmetric"_a);
  m.def("check_reached", check_reached, "policy"_a, "trace"_a);
}

}  // namespace

void bind_trace(nb::module_& m) {
  bind_site(m);
  bind_entry(m);
  bind_whole_trace(m);
  bind_policy(m);
}

}  // namespace worldfork::bindings
