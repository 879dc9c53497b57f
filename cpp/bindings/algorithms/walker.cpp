// Walkers, as far as is needed to check an engine's moves against the model itself.
#include "worldfork/trace/walker.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings/convert.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::bindings {
namespace {

using nb::literals::operator""_a;

LatentId id_of(Walker& walker, nb::handle name) {
  const Address address = to_address(name);
  const std::optional<LatentId> id = walker.id_of(address);
  if (!id || !walker.has(*id)) fail(Cause::Option, "the run has no latent ", address);
  return *id;
}

std::vector<LatentId> ids_of(Walker& walker, const nb::iterable& names) {
  std::vector<LatentId> ids;
  for (const nb::handle name : names) ids.push_back(id_of(walker, name));
  return ids;
}

/// A group, with the walker that it must not outlive.
struct BoundGroup {
  nb::object owner;
  Walker* walker;
  std::shared_ptr<Group> group;

  Shape units() const { return {std::ssize(group->units())}; }
  Shape shape() const { return units() + walker->latent(group->units()[0].latent).event; }
  Array checked(nb::handle values) const { return checked(to_array(values), shape()); }
  static Array checked(Array values, const Shape& shape) {
    if (values.shape() != shape)
      fail(Cause::Data, "shape ", shape, " is needed, not ", values.shape());
    return values;
  }
};

nb::object filled(const Shape& shape, const auto& fill) {
  Array array = Array::uninitialised(shape);
  fill(array.fill_span());
  return from_array(array);
}

void bind_group(nb::module_& m) {
  using Self = const BoundGroup&;
  using Numbers = std::span<double>;
  nb::class_<BoundGroup>(m, "Group", "Events of latents that are independent given the rest.")
      .def_prop_ro("units",
                   [](Self self) {
                     nb::list units;
                     for (const auto [latent, event] : self.group->units()) {
                       units.append(nb::make_tuple(
                           from_address(self.walker->latent(latent).address), event));
                     }
                     return units;
                   })
      .def_prop_ro("conjugate", [](Self self) { return self.group->conjugate(); })
      .def("get",
           [](Self self) { return filled(self.shape(), [&](Numbers to) { self.group->get(to); }); })
      .def("set",
           [](Self self, nb::handle values) { self.group->set(self.checked(values).elements()); })
      .def("score",
           [](Self self, nb::handle values) {
             Chance chance({});
             return filled(self.units(), [&](Numbers to) {
               self.group->score(self.checked(values).elements(), chance, to);
             });
           })
      .def("draw_prior",
           [](Self self, std::uint64_t seed) {
             return filled(self.shape(),
                           [&](Numbers to) { self.group->draw_prior(Key::from_seed(seed), to); });
           })
      .def("draw_conditional", [](Self self, std::uint64_t seed) {
        return filled(self.shape(),
                      [&](Numbers to) { self.group->draw_conditional(Key::from_seed(seed), to); });
      });
}

void bind_conditional(nb::module_& m) {
  const auto shape = [](const Conditional& self) {
    return Shape{static_cast<std::int64_t>(self.dimension())};
  };
  nb::class_<Conditional>(m, "Conditional", "The full conditional of some latents, over θ.")
      .def("get",
           [=](Conditional& self) {
             return filled(shape(self), [&](std::span<double> to) { self.get(to); });
           })
      .def("set",
           [=](Conditional& self, nb::handle theta) {
             self.set(BoundGroup::checked(to_array(theta), shape(self)).elements());
           })
      .def("gradient", [=](Conditional& self, nb::handle theta) {
        double value = 0;
        nb::object slopes = filled(shape(self), [&](std::span<double> to) {
          value = self.gradient(BoundGroup::checked(to_array(theta), shape(self)).elements(), to);
        });
        return std::pair(value, slopes);
      });
}

}  // namespace

void bind_walker(nb::module_& m) {
  bind_group(m);
  bind_conditional(m);
  nb::class_<Walker>(m, "Walker", "One run of a model that can be changed.")
      .def(nb::new_([](const Model& model) { return model.walker({}); }), "model"_a,
           nb::keep_alive<0, 2>())
      .def("start",
           [](Walker& self, std::uint64_t seed) { return self.start(Key::from_seed(seed), {}); })
      .def_prop_rw("temperature", &Walker::temperature, &Walker::set_temperature)
      .def_prop_ro("log_prior", &Walker::log_prior)
      .def_prop_ro("log_likelihood", &Walker::log_likelihood)
      .def("values",
           [](Walker& self) {
             nb::dict values;
             for (const LatentId id : self.latents())
               values[from_address(self.latent(id).address)] = from_array(self.value(id));
             return values;
           })
      .def(
          "move",
          [](Walker& self, const nb::dict& values, bool keep, std::uint64_t seed) {
            std::vector<Change> changes;
            for (const auto [name, value] : values) {
              changes.push_back(
                  value.is_none() ? Change{id_of(self, name), Change::Kind::Redraw}
                                  : Change{id_of(self, name), Change::Kind::Set, to_array(value)});
            }
            Chance chance(Key::from_seed(seed));
            const Outcome outcome = self.propose(changes, Stranded::Reject, chance);
            keep&& outcome.possible() ? self.accept() : self.reject();
            return std::pair(outcome.log_target, outcome.log_reverse - outcome.log_forward);
          },
          "values"_a, "keep"_a, "seed"_a = 0,
          "Propose these values, drawing those that are None. Gives the log ratios of γ and of q.")
      .def("groups",
           [](Walker& self, const nb::iterable& names) {
             std::vector<BoundGroup> groups;
             for (auto& group : self.groups(ids_of(self, names)))
               groups.push_back({nb::find(self), &self, std::move(group)});
             return groups;
           })
      .def(
          "conditional",
          [](Walker& self, const nb::iterable& names) {
            return self.conditional(ids_of(self, names));
          },
          nb::keep_alive<0, 1>());
}

}  // namespace worldfork::bindings
