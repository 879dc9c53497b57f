

#include "worldfork/trace/selector.hpp"
#include "bindings/convert.hpp"

namespace worldfork::bindings {
namespace {

std::vector<Address> to_addresses(const nb::iterable& names) {
  std::vector<Address> addresses;
  for (const nb::handle name : names) addresses.push_back(to_address(name));
  return addresses;
}

Selector pattern(const nb::tuple& parts) {
  std::vector<Address> owners;
  for (const nb::handle part : parts)
    owners.push_back(part.is_none() ? Address() : to_address(part));
  std::vector<std::optional<Part>> wanted;
  for (const Address& owner : owners) {
    if (owner.empty()) wanted.emplace_back();
    for (const Part& part : owner.parts()) wanted.emplace_back(part);
  }
  return Selector::pattern(wanted);
}

Selector predicate(nb::callable function) {
  // Engines may call and destroy a selector without the interpreter lock.
  const std::shared_ptr<nb::callable> held(new nb::callable(std::move(function)),
                                           [](auto* callable) {
                                             const nb::gil_scoped_acquire lock;
                                             delete callable;
                                           });
  return Selector::where([held](const Address& address, SiteKind kind) {
    const nb::gil_scoped_acquire lock;
    return static_cast<bool>(nb::bool_((*held)(from_address(address), kind)));
  });
}

/// Notes how it was made, as `_recipes.py` does.
template <class... Operands>
nb::object combined(Selector result, const char* op, const Operands&... operands) {
  nb::object made = nb::cast(std::move(result));
  made.attr("_recipe") = nb::make_tuple(nb::object(nb::module_::import_("operator").attr(op)),
                                        nb::make_tuple(nb::find(operands)...));
  return made;
}

}  // namespace

void bind_selector(nb::module_& m) {
  nb::enum_<SiteKind>(m, "SiteKind")
      .value("sample", SiteKind::Sample)
      .value("observe", SiteKind::Observe)
      .value("factor", SiteKind::Factor)
      .value("deterministic", SiteKind::Deterministic);

  nb::class_<Selector>(m, "Selector", "A set of sites. Combine them with `|`, `&` and `~`.",
                       nb::dynamic_attr())
      .def_static("all", &Selector::all)
      .def_static("none", &Selector::none)
      .def_static("names",
                  [](const nb::iterable& names) { return Selector::names(to_addresses(names)); })
      .def_static(
          "addresses",
          [](const nb::iterable& names) { return Selector::addresses(to_addresses(names)); })
      .def_static("prefix", [](nb::handle name) { return Selector::prefix(to_address(name)); })
      .def_static("pattern", &pattern)
      .def_static("kind", &Selector::kind)
      .def_static("where", &predicate)
      .def(
          "__call__",
          [](const Selector& self, nb::handle name, SiteKind kind) {
            return self(to_address(name), kind);
          },
          nb::arg("address"), nb::arg("kind") = SiteKind::Sample)
      .def(
          "__or__",
          [](const Selector& a, const Selector& b) { return combined(a | b, "or_", a, b); },
          nb::is_operator(), nb::sig("def __or__(self, other: Selector, /) -> Selector"))
      .def(
          "__and__",
          [](const Selector& a, const Selector& b) { return combined(a & b, "and_", a, b); },
          nb::is_operator(), nb::sig("def __and__(self, other: Selector, /) -> Selector"))
      .def(
          "__invert__", [](const Selector& a) { return combined(~a, "invert", a); },
          nb::sig("def __invert__(self) -> Selector"));

  m.def(
      "unchecked",
      [](const Selector& sites) {
        return sites.mentioned().empty() ? sites : Selector::where(sites);
      },
      "The same sites, but it is no error if no run reaches one that they name.");
  m.def("mentioned", [](const Selector& sites) {
    nb::list names;
    for (const Address& name : sites.mentioned()) names.append(from_address(name));
    return names;
  });
}

}  // namespace worldfork::bindings
