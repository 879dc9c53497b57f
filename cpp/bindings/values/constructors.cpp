// Builds the distributions of `worldfork.dist` without running their `__init__`, which would cost
// more than the site that takes them. Any call that does not simply list a family's parameters goes
// to `__init__` after all, and so does one that fails.
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "bindings/convert.hpp"
#include "bindings/values/law.hpp"
#include "dist/catalogue.hpp"

namespace worldfork::bindings {
namespace {

struct Call {
  PyObject* const* args;
  std::size_t positional;
  PyObject* keywords;

  std::size_t size() const { return positional + (keywords ? PyTuple_GET_SIZE(keywords) : 0); }
  PyObject* name(std::size_t i) const { return PyTuple_GET_ITEM(keywords, i - positional); }
};

struct Parameter {
  nb::object name;       ///< Interned, as the keywords of a call usually are.
  std::size_t position;  ///< Beyond every argument if it is only a keyword.
  nb::object fallback;   ///< None if it must be given.

  /// Null if the call does not give it.
  PyObject* in(const Call& call) const {
    if (position < call.positional) return call.args[position];
    for (std::size_t i = call.positional; i < call.size(); ++i) {
      if (call.name(i) == name.ptr()) return call.args[i];
    }
    return nullptr;
  }
};

/// One family that a class can stand for.
struct Form {
  std::shared_ptr<const Family> family;
  std::vector<Parameter> parameters;

  bool fits(const Call& call) const {
    std::size_t used = 0;
    for (const Parameter& parameter : parameters) {
      const nb::handle given = parameter.in(call);
      if (given.is_valid() ? given.is_none() : parameter.fallback.is_none()) return false;
      used += given.is_valid() ? 1 : 0;
    }
    return used == call.size();
  }

  Law law(const Call& call) const {
    std::vector<Expr> values;
    values.reserve(parameters.size());
    for (const Parameter& parameter : parameters) {
      PyObject* given = parameter.in(call);
      values.push_back(to_expr(given != nullptr ? given : parameter.fallback.ptr()));
    }
    return {family, std::move(values)};
  }
};

/// Filled on import, under the interpreter lock. The classes live as long as the process.
std::unordered_map<const PyObject*, std::vector<Form>>& forms() {
  static auto& all = *new std::unordered_map<const PyObject*, std::vector<Form>>;
  return all;
}

nb::object call_plainly(PyObject* type, const Call& call) {
  nb::list args;
  nb::dict keywords;
  for (std::size_t i = 0; i < call.size(); ++i) {
    const nb::handle value = call.args[i];
    if (i < call.positional) {
      args.append(value);
    } else {
      keywords[nb::handle(call.name(i))] = value;
    }
  }
  return nb::steal(PyType_Type.tp_call(type, nb::tuple(args).ptr(), keywords.ptr()));
}

/// Empty if the call is for `__init__`.
Law law_of(PyObject* type, const Call& call) try {
  for (const Form& form : forms()[type]) {
    if (form.fits(call)) return form.law(call);
  }
  return {};
} catch (const nb::python_error&) {
  throw;
} catch (...) {
  return {};
}

PyObject* construct(PyObject* type, PyObject* const* args, std::size_t flags,
                    PyObject* keywords) noexcept {
  const Call call{args, static_cast<std::size_t>(PyVectorcall_NARGS(flags)), keywords};
  try {
    Law law = law_of(type, call);
    return (law ? distribution_of(type, std::move(law)) : call_plainly(type, call)).release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (...) {
    PyErr_NoMemory();
  }
  return nullptr;
}

void add_form(const nb::type_object& type, std::string_view family, const nb::list& parameters) {
  Form form{find_family(family), {}};
  for (const nb::handle each : parameters) {
    form.parameters.push_back({each[0], nb::cast<std::size_t>(each[1]), each[2]});
  }
  forms()[type.inc_ref().ptr()].push_back(std::move(form));
  reinterpret_cast<PyTypeObject*>(type.ptr())->tp_vectorcall = construct;
}

}  // namespace

void bind_constructors(nb::module_& m) {
  m.def("add_constructor", add_form);
  m.def("parameter_names", [](std::string_view name) -> std::string_view {
    const auto family = find_family(name);
    return family ? family->parameter_names() : "";
  });
}

}  // namespace worldfork::bindings
