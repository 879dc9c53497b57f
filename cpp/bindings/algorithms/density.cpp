#include "worldfork/trace/density.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>

#include <utility>

#include "bindings/convert.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::bindings {
namespace {

/// θ as an array whose last axis is the dimension, and the shape of its other axes.
std::pair<Array, Shape> to_points(const Density& density, nb::handle theta) {
  Array points = to_array(theta);
  const Shape shape = points.shape();
  if (shape.rank() == 0 || std::cmp_not_equal(shape[-1], density.dimension())) {
    fail(Cause::Data, "θ has shape ", shape, ", but the dimension is ", density.dimension());
  }
  return {std::move(points), shape.slice(0, shape.rank() - 1)};
}

}  // namespace

void bind_density(nb::module_& m) {
  using nb::literals::operator""_a;
  nb::class_<Density>(m, "Density", "A log density over unconstrained vectors, Jacobians included.")
      .def_prop_ro("dimension", &Density::dimension)
      .def_prop_ro("replays", &Density::replays)
      .def_prop_ro("preferred_batch", &Density::preferred_batch)
      .def_prop_ro("cost", &Density::cost)
      .def("without_jacobians", &Density::without_jacobians)
      .def(
          "gradient",
          [](Density& self, nb::handle theta) {
            const auto [points, batch] = to_points(self, theta);
            Array values = Array::uninitialised(batch);
            Array gradients = Array::uninitialised(points.shape());
            self.gradient(points.elements(), values.fill_span(), gradients.fill_span());
            return std::pair(from_array(values), from_array(gradients));
          },
          "theta"_a, "The log density and its gradient at each θ along the last axis.")
      .def(
          "split",
          [](Density& self, nb::handle theta) {
            const auto [points, batch] = to_points(self, theta);
            Array reference = Array::uninitialised(batch);
            Array likelihood = Array::uninitialised(batch);
            self.split(points.elements(), reference.fill_span(), likelihood.fill_span());
            return std::pair(from_array(reference), from_array(likelihood));
          },
          "theta"_a, "The log reference and the log likelihood.")
      .def(
          "draw_reference",
          [](Density& self, std::uint64_t seed) {
            Array theta = Array::uninitialised({static_cast<std::int64_t>(self.dimension())});
            return self.draw_reference(Key::from_seed(seed), theta.fill_span()) ? from_array(theta)
                                                                                : nb::none();
          },
          "seed"_a, "One θ from the reference, or None if that is improper.")
      .def(
          "diagnose",
          [](Density& self, nb::handle theta) {
            return self.diagnose(to_points(self, theta).first.elements());
          },
          "theta"_a, "The first site whose term or gradient is not finite.");
}

}  // namespace worldfork::bindings
