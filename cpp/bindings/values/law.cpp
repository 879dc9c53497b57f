// `Law` for Python. The classes of `worldfork.dist` wrap it.
#include "bindings/values/law.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <structmember.h>

#include <algorithm>

#include "bindings/convert.hpp"
#include "bindings/runs/run.hpp"
#include "bindings/values/custom_law.hpp"
#include "dist/catalogue.hpp"
#include "dist/support.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::bindings {
namespace {

using namespace nb::literals;

bool is_nan(double x) { return std::isnan(x); }

/// Laws among the arguments become parts, and the rest parameters.
Law assemble(std::shared_ptr<const Family> family, const nb::args& arguments) {
  std::vector<Expr> parameters;
  std::vector<Law> parts;
  parameters.reserve(arguments.size());
  for (const nb::handle argument : arguments) {
    if (!PyFloat_Check(argument.ptr()) && nb::isinstance<Law>(argument)) {
      parts.push_back(nb::cast<const Law&>(argument));
    } else {
      parameters.push_back(to_expr(argument));
    }
  }
  return {std::move(family), std::move(parameters), std::move(parts)};
}

Law native_law(std::string_view name, const nb::args& arguments) {
  auto family = find_family(name);
  if (!family) fail(Cause::Unsupported, "there is no distribution named ", name);
  return assemble(std::move(family), arguments);
}

/// `method()`, if the parameters are valid. Symbolic ones that turn out invalid give NaN.
nb::object checked(const Law& law, const auto& method) {
  law.batch_shape();
  const Expr valid = law.valid();
  if (!valid.is_concrete()) return from_expr(where(all(valid), method(), kNaN));
  if (!all(valid)) fail(Cause::Numerical, law, ": ", law.requirement());
  return from_expr(method());
}

/// As `checked`, for a method of one value. A missing value gives NaN.
template <Expr (Law::*kMethod)(const Expr&) const>
nb::object at_value(const Law& law, nb::handle value) {
  return checked(law, [&] {
    const Expr x = to_expr(value);
    Expr result = (law.*kMethod)(x);
    if (!x.is_concrete() || std::ranges::none_of(x.array().elements(), is_nan)) return result;
    return where(contains({}, x, law.event_shape().rank()), result, kNaN);
  });
}

nb::object sample(Law law, std::uint64_t seed, nb::handle shape) {
  Shape batch = shape.is_none() ? law.batch_shape() : to_shape(shape);
  if (!shape.is_none()) law.take_length(batch);
  if (const Shape own = law.batch_shape();
      !broadcastable(own, batch) || broadcast(own, batch) != batch) {
    fail(Cause::Data, "parameters of shape ", own, " do not fit shape=", batch);
  }
  Rng rng(Key::from_seed(seed));
  return checked(law, [&] { return law.draw(Noise(rng, batch)); });
}

/// The generator for a draw that has no site: the run's own, unless a seed is given.
nb::object generator(nb::handle seed) {
  if (Run* run = Run::current()) {
    run->needs_world("sample of a distribution, outside a site");
    if (seed.is_none()) return run->rng();
  }
  return nb::module_::import_("numpy.random").attr("default_rng")(seed);
}

// Set on import, under the interpreter lock.
PyTypeObject* law_class = nullptr;
PyTypeObject* native_class = nullptr;
Py_ssize_t slot_offset = 0;

/// The slot `_law` of a `dist.Native`.
PyObject*& slot_of(nb::handle distribution) {
  return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(distribution.ptr()) + slot_offset);
}

}  // namespace

const Law* held_law(nb::handle distribution) {
  if (native_class == nullptr || !PyObject_TypeCheck(distribution.ptr(), native_class))
    return nullptr;
  PyObject* held = slot_of(distribution);
  return held != nullptr && Py_TYPE(held) == law_class ? nb::inst_ptr<Law>(held) : nullptr;
}

nb::object distribution_of(nb::handle type, Law law) {
  nb::object held = nb::inst_alloc(reinterpret_cast<PyObject*>(law_class));
  new (nb::inst_ptr<Law>(held)) Law(std::move(law));
  nb::inst_mark_ready(held);
  nb::object result =
      nb::steal(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type.ptr()), 0));
  if (!result.is_valid()) throw nb::python_error();
  slot_of(result) = held.release().ptr();
  return result;
}

Law to_law(nb::handle distribution) {
  const Law* held = held_law(distribution);
  Law law = held != nullptr
                ? *held
                : nb::cast<Law>(
                      nb::module_::import_("worldfork.dist._convert").attr("to_law")(distribution));
  if (Run* run = Run::current(); run != nullptr && run->recording() != nullptr) {
    require_recordable(law, *run->recording());
  }
  return law;
}

nb::object from_law(const Law& law) {
  if (!law) return nb::none();
  if (nb::object custom = custom_distribution(law)) return custom;
  return nb::module_::import_("worldfork.dist._base")
      .attr("wrap")(nb::cast(law, nb::rv_policy::copy));
}

nb::list parameters_of(const Law& law) {
  nb::list values;
  for (const Expr& parameter : law.parameters()) values.append(from_expr(parameter));
  return values;
}

nb::list parts_of(const Law& law) {
  nb::list parts;
  for (const Law& part : law.parts()) parts.append(from_law(part));
  return parts;
}

Support to_support(nb::handle support) {
  return {static_cast<Support::Kind>(nb::cast<int>(support.attr("_code"))),
          to_expr(support.attr("low")), to_expr(support.attr("high"))};
}

void bind_law(nb::module_& m) {
  nb::class_<Law>(m, "Law", nb::pooled())
      .def_prop_ro("name", &Law::name)
      .def_prop_ro("parameter_names",
                   [](const Law& law) { return law.family()->parameter_names(); })
      .def_prop_ro("parameters", parameters_of)
      .def_prop_ro("parts", parts_of)
      .def_prop_ro("batch_shape", [](const Law& law) { return from_shape(law.batch_shape()); })
      .def_prop_ro("event_shape", [](const Law& law) { return from_shape(law.event_shape()); })
      .def("support",
           [](const Law& law) {
             const Support support = law.support();
             return nb::make_tuple(static_cast<int>(support.kind), from_expr(support.low),
                                   from_expr(support.high));
           })
      .def("log_prob", at_value<&Law::log_prob>, "value"_a.none())
      .def("cdf", at_value<&Law::cdf>, "value"_a.none())
      .def("quantile", at_value<&Law::quantile>, "probability"_a.none())
      .def("mean", [](const Law& law) { return checked(law, [&] { return law.mean(); }); })
      .def("variance", [](const Law& law) { return checked(law, [&] { return law.variance(); }); })
      .def("sample", sample, "seed"_a, "shape"_a.none())
      .def("__repr__", [](const Law& law) { return text(law); });

  law_class = reinterpret_cast<PyTypeObject*>(nb::type<Law>().ptr());
  m.def("set_native_class", [](const nb::type_object& type) {
    native_class = reinterpret_cast<PyTypeObject*>(type.inc_ref().ptr());
    const nb::object slot = type.attr("_law");
    slot_offset = reinterpret_cast<PyMemberDescrObject*>(slot.ptr())->d_member->offset;
  });
  bind_constructors(m);
  m.def("native_law", native_law);
  m.def("custom_law", [](nb::handle recipe, const nb::args& arguments) {
    return assemble(custom_family(recipe), arguments);
  });
  m.def("law_generator", generator, "seed"_a.none(),
        nb::sig("def law_generator(seed: object) -> typing.Any"));
  m.def(
      "law_parameter", [](nb::handle value) { return from_expr(to_expr(value)); },
      "value"_a.none());
  m.def("law_reciprocal", [](nb::handle value) { return from_expr(1.0 / to_expr(value)); });
  m.def("support_interior", [](nb::handle support, nb::handle event_shape) {
    return from_expr(interior(to_support(support), to_shape(event_shape)));
  });
  bind_noise(m);
}

}  // namespace worldfork::bindings
