#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

#include "bindings/algorithms/draws_state.hpp"
#include "bindings/algorithms/numbers.hpp"
#include "bindings/convert.hpp"
#include "infer/chains.hpp"
#include "infer/joining.hpp"
#include "worldfork/infer/convergence.hpp"
#include "worldfork/infer/posterior.hpp"
#include "worldfork/infer/resampling.hpp"

namespace worldfork::bindings {
namespace {

/// For each cell of a name's stack, how many distinct ancestors of the draws hold its site.
std::vector<std::size_t> count_ancestors(const Draws& draws, nb::handle name) {
  std::unordered_map<Address, std::size_t> counts;
  for (const Generation& generation : draws.ancestry().generations()) {
    for (const Column& column : generation.columns)
      counts[column.address] += column.count(generation.rows);
  }
  std::vector<std::size_t> result;
  for (const Address& address : draws.addresses(to_address(name)))
    result.push_back(counts[address]);
  return result;
}

/// A row for each figure, and a column for each entry.
nb::object convergence_table(nb::handle values, std::size_t chains) {
  constexpr std::array kFigures{&Convergence::mcse_mean, &Convergence::mcse_sd,
                                &Convergence::ess_bulk, &Convergence::ess_tail,
                                &Convergence::r_hat};
  const std::vector<Convergence> entries = convergence(to_array(values), chains);
  Array table = Array::uninitialised({std::ssize(kFigures), std::ssize(entries)});
  auto next = table.fill_span().begin();
  for (const auto figure : kFigures) next = std::ranges::transform(entries, next, figure).out;
  return from_array(table);
}

nb::dict from_stats(const std::map<std::string, Array>& stats) {
  nb::dict result;
  for (const auto& [name, value] : stats) result[name.c_str()] = from_array(value);
  return result;
}

nb::dict from_chain_state(const ChainState& chain) {
  nb::list runs, tuning;
  for (const SiteValues& values : chain.runs) {
    nb::list run;
    for (const auto& [address, value] : values)
      run.append(nb::make_tuple(from_address(address), from_array(value)));
    runs.append(run);
  }
  for (const auto& [name, numbers] : chain.tuning)
    tuning.append(nb::make_tuple(from_address(name), from_array(Array(numbers))));
  nb::dict state;
  state["key"] = chain.key.value;
  state["steps"] = chain.steps;
  state["runs"] = runs;
  state["tuning"] = tuning;
  return state;
}

ChainState to_chain_state(const nb::dict& state) {
  ChainState chain{{nb::cast<std::uint64_t>(state["key"])}, nb::cast<std::size_t>(state["steps"])};
  for (const nb::handle run : nb::object(state["runs"])) {
    SiteValues& values = chain.runs.emplace_back();
    for (const nb::handle site : run) values.emplace_back(to_address(site[0]), to_array(site[1]));
  }
  for (const nb::handle entry : nb::object(state["tuning"]))
    chain.tuning[to_address(entry[0])] = to_numbers(entry[1]);
  return chain;
}

nb::dict latents_of(const Draws& draws, Lane row) {
  if (row >= draws.size()) throw nb::index_error();
  nb::dict latents;
  const auto& generations = draws.ancestry().generations();
  for (std::size_t g = generations.size(); g-- > 0;) {
    const Generation& generation = generations[g];
    for (const Column& column : generation.columns) {
      const auto found = std::ranges::find(column.rows, row);
      if (column.kind != SiteKind::Sample || (!column.dense && found == column.rows.end()))
        continue;
      const std::size_t k = column.dense ? row : found - column.rows.begin();
      Array value = Array::uninitialised(column.shape, column.dtype);
      for (std::size_t e = 0; double& x : value.fill_span()) x = column.at(k, e++, generation.rows);
      latents[from_address(column.address)] = from_array(value);
    }
    if (!generation.parents.empty()) row = generation.parents[row];
  }
  return latents;
}

template <class Class, Array (Class::*Method)(const Address&) const>
nb::object by_name(const Class& self, nb::handle name) {
  return from_array((self.*Method)(to_address(name)));
}

/// What draws and filtering summaries have in common.
template <class Class>
nb::class_<Class> bind_named(nb::module_& m, const char* name) {
  return nb::class_<Class>(m, name)
      .def("__contains__",
           [](const Class& self, nb::handle name) { return self.contains(to_address(name)); })
      .def_prop_ro("names",
                   [](const Class& self) {
                     nb::list names;
                     for (const Address& name : self.names()) names.append(from_address(name));
                     return names;
                   })
      .def("mean", &by_name<Class, &Class::mean>)
      .def("sd", &by_name<Class, &Class::sd>);
}

}  // namespace

void bind_posterior(nb::module_& m) {
  m.def("available_processors", [] { return available_processors(); });
  m.def("disagreement", disagreement_of);
  m.def("convergence", convergence_table);
  m.attr("NOT_CONVERGED") = kNotConverged;
  bind_named<Filtered>(m, "Filtered")
      .def("__getstate__",
           [](const Filtered& self) {
             return nb::make_tuple(state_of(self.means()), state_of(self.sds()));
           })
      .def("__setstate__", [](Filtered& self, const nb::tuple& state) {
        new (&self) Filtered(draws_from(state[0]), draws_from(state[1]));
      });
  bind_named<Draws>(m, "Draws")
      .def("__getstate__", state_of)
      .def("__setstate__",
           [](Draws& self, const nb::tuple& state) { new (&self) Draws(draws_from(state)); })
      .def_static("of",
                  [](nb::handle name, nb::handle values, nb::handle weights) {
                    return Draws::of(to_address(name), to_array(values), to_numbers(weights));
                  })
      .def_static("join", [](const std::vector<const Draws*>& parts,
                             const std::vector<double>& shares) { return join(parts, shares); })
      .def("__len__", &Draws::size)
      .def_prop_ro("weights", [](const Draws& self) { return from_array(Array(self.weights())); })
      .def("select",
           [](const Draws& self, const std::vector<Lane>& lanes) { return self.select(lanes); })
      .def("systematic",
           [](const Draws& self, std::size_t count, double offset) {
             Resampler resampler;
             const auto lanes = resampler.systematic(self.weights(), 1, count, offset);
             return std::vector<Lane>(lanes.begin(), lanes.end());
           })
      .def("latents", latents_of, "The samples of one run, by address.")
      .def("labels",
           [](const Draws& self, nb::handle name) { return self.labels(to_address(name)); })
      .def("values",
           [](const Draws& self, nb::handle name) {
             const auto [values, present] = self.values(to_address(name));
             const bool whole = present.shape().rank() == 0;
             const Array filled =
                 whole ? values : where(present, values, 0).array().as(values.dtype());
             return nb::make_tuple(from_array(filled), from_array(present));
           })
      .def("addresses",
           [](const Draws& self, nb::handle name) {
             nb::list addresses;
             for (const Address& address : self.addresses(to_address(name))) {
               addresses.append(address.empty() ? nb::none() : from_address(address));
             }
             return addresses;
           })
      .def("shape", [](const Draws& self,
                       nb::handle name) { return from_shape(self.shape(to_address(name))); })
      .def("site_shape",
           [](const Draws& self, nb::handle name) {
             return from_shape(self.site_shape(to_address(name)));
           })
      .def("ancestors", count_ancestors)
      .def("quantiles", [](const Draws& self, nb::handle name, nb::handle levels) {
        return from_array(self.quantiles(to_address(name), to_numbers(levels)));
      });

  nb::class_<ChainState>(m, "ChainState")
      .def("__getstate__", from_chain_state)
      .def("__setstate__", [](ChainState& self, const nb::dict& state) {
        new (&self) ChainState(to_chain_state(state));
      });
  nb::class_<Posterior>(m, "Posterior")
      .def_rw("method", &Posterior::method)
      .def_rw("engine", &Posterior::engine)
      .def_ro("draws", &Posterior::draws)
      .def_ro("returns", &Posterior::returns)
      .def_ro("chains", &Posterior::chains)
      .def_ro("chain_states", &Posterior::chain_states, nb::rv_policy::copy)
      .def_rw("evidence_estimate", &Posterior::evidence_estimate)
      .def_ro("filtered", &Posterior::filtered)
      .def_rw("warnings", &Posterior::warnings)
      .def("add_stat",
           [](Posterior& self, const std::string& name, nb::handle value, bool each_draw) {
             (each_draw ? self.draw_stats : self.stats)[name] = to_array(value);
           })
      .def_prop_ro("stats", [](const Posterior& self) { return from_stats(self.stats); })
      .def_prop_ro("draw_stats", [](const Posterior& self) { return from_stats(self.draw_stats); });
}

}  // namespace worldfork::bindings
