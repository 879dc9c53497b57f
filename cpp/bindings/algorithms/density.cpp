#include "worldfork/trace/density.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>

#include <algorithm>
#include <utility>
#include <vector>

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

/// Many rows would spend a third of their time on fresh pages if NumPy had a copy of them.
nb::object handed_over(Array array) {
  constexpr std::size_t kLargestCopy = 1 << 13;
  if (array.size() <= kLargestCopy) return from_array(array);
  std::vector<std::size_t> shape(array.shape().rank());
  for (int axis = 0; axis < array.shape().rank(); ++axis) shape[axis] = array.shape()[axis];
  double* const data = array.fill_span().data();
  const nb::capsule owner(new Array(std::move(array)),
                          [](void* held) noexcept { delete static_cast<Array*>(held); });
  return nb::ndarray<nb::numpy, double>(data, shape.size(), shape.data(), owner).cast();
}

/// Each batch of gradients takes the place of its points.
std::pair<nb::object, nb::object> gradient(Density& density, nb::handle theta) {
  auto [points, batch] = to_points(density, theta);
  // Only an array from NumPy is sure to have been copied.
  if (!PyObject_CheckBuffer(theta.ptr())) points = Array(points.elements(), points.shape());
  Array values = Array::uninitialised(batch);
  const std::size_t width = density.dimension(), most = density.preferred_batch();
  std::vector<double> held(most * width);
  for (std::size_t first = 0; first < values.size(); first += most) {
    const std::size_t count = std::min(most, values.size() - first);
    const std::span<double> rows = points.fill_span().subspan(first * width, count * width);
    std::ranges::copy(rows, held.begin());
    density.gradient({held.data(), rows.size()}, values.fill_span().subspan(first, count), rows);
  }
  return {from_array(values), handed_over(std::move(points).as(DType::Real))};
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
      .def("gradient", &gradient, "theta"_a,
           "The log density and its gradient at each θ along the last axis.")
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
