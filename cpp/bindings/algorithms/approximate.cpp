// What the methods that fit a Gaussian to a `Density` need of the core.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings/algorithms/unlocked.hpp"
#include "bindings/convert.hpp"
#include "infer/hamiltonian/result.hpp"
#include "infer/hamiltonian/start.hpp"
#include "infer/pathfinder.hpp"
#include "infer/tempering/peaks.hpp"
#include "worldfork/infer/blocks.hpp"
#include "worldfork/infer/resampling.hpp"

namespace worldfork::bindings {
namespace {

nb::any start_of(Density& density, const nb::dict& values, std::uint64_t seed,
                 nb::handle progress) {
  Monitor monitor(to_progress(progress));
  const auto start =
      hamiltonian::find_start(density, to_site_values(values), Key::from_seed(seed), monitor);
  return nb::borrow<nb::any>(from_array(Array(start.position)));
}

Posterior posterior_at(Density& density, nb::handle theta, nb::handle weights,
                       const std::optional<Selector>& keep, const Limits& limits) {
  const Array shares = to_array(weights);
  return hamiltonian::posterior_at(density, to_array(theta).elements(),
                                   {shares.elements().begin(), shares.elements().end()},
                                   keep.value_or(Selector::all()), limits);
}

nb::any explore(Density& density, const std::vector<nb::dict>& given, std::size_t draws,
                std::size_t history, std::size_t iterations, std::uint64_t seed,
                nb::handle progress) {
  std::vector<SiteValues> starts;
  starts.reserve(given.size());
  for (const nb::dict& values : given) starts.push_back(to_site_values(values));
  Monitor monitor(to_progress(progress));
  const pathfinder::Pool pool = unlocked_if(density.concurrent(), [&] {
    return pathfinder::explore(density, starts, {draws, history, iterations}, Key::from_seed(seed),
                               monitor);
  });
  return nb::borrow<nb::any>(nb::make_tuple(
      from_array(pool.theta), from_array(pool.log_target), from_array(pool.log_proposal),
      from_array(Array(pool.elbos)), from_array(Array(pool.iterations).as(DType::Int))));
}

nb::any find_peaks(Density& density, nb::handle known, std::size_t count, std::uint64_t seed,
                   nb::handle progress) {
  const Array rows = to_array(known);
  const std::size_t d = density.dimension();
  const tempering::Cloud landmarks{d, {rows.elements().begin(), rows.elements().end()}};
  Monitor monitor(to_progress(progress));
  nb::list found;
  for (const tempering::Peak& peak :
       tempering::find_peaks(density, landmarks, count, Key::from_seed(seed), monitor)) {
    const Shape shape{std::ssize(peak.draws.base), static_cast<std::int64_t>(d)};
    found.append(nb::make_tuple(from_array(Array(peak.draws.theta, shape)), peak.log_mass));
  }
  return nb::borrow<nb::any>(found);
}

nb::any systematic(nb::handle weights, std::size_t count, double offset) {
  Resampler resampler;
  const auto chosen = resampler.systematic(to_array(weights).elements(), 1, count, offset);
  const std::vector<double> indices(chosen.begin(), chosen.end());
  return nb::borrow<nb::any>(from_array(Array(indices).as(DType::Int)));
}

}  // namespace

void bind_approximate(nb::module_& m) {
  using nb::literals::operator""_a;
  m.def("differentiable_density", differentiable_density, nb::keep_alive<0, 1>());
  m.def("density_start", start_of, "density"_a, "values"_a, "seed"_a, "progress"_a.none());
  m.def("posterior_at", posterior_at, "density"_a, "theta"_a, "weights"_a, "keep"_a.none(),
        "limits"_a);
  m.def("find_peaks", find_peaks, "density"_a, "known"_a, "count"_a, "seed"_a, "progress"_a.none(),
        "The draws and the log mass of a Gaussian at each peak, heaviest first.");
  m.def("systematic", systematic, "weights"_a, "count"_a, "offset"_a);
  m.def("explore_paths", explore, "density"_a, "starts"_a, "draws"_a, "history"_a, "iterations"_a,
        "seed"_a, "progress"_a.none(),
        "θ, its log target and log proposal, and each path's ELBO and iterations.");
}

}  // namespace worldfork::bindings
