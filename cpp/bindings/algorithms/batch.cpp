// Whole runs of a model as arrays, for guides that are fitted outside the core.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <unordered_map>

#include "bindings/convert.hpp"
#include "infer/counts.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/dist/block.hpp"
#include "worldfork/dist/transform.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/infer/posterior.hpp"
#include "worldfork/trace/mentions.hpp"

namespace worldfork::bindings {
namespace {

nb::any untyped(const Array& array) { return nb::borrow<nb::any>(from_array(array)); }

bool same(const Expr& a, const Expr& b) {
  return a.is_concrete() && b.is_concrete() &&
         std::ranges::equal(a.array().elements(), b.array().elements());
}

/// What the runs so far had in common at one latent.
struct Form {
  Address address;
  Shape shape;
  Support support;
  bool drawable;
  bool moving = false;     ///< Whether the bounds depend on other latents.
  bool irregular = false;  ///< Whether the shape or the kind of support does.
};

/// Hears the latents of one batch after another.
class Survey {
 public:
  /// Stops a batch that cannot go on with the values that it was given.
  struct Stale : std::exception {};

  void hear(const Site& site) {
    const Support support = site.law.support();
    const auto [entry, fresh] = places_.try_emplace(site.address, forms.size());
    if (fresh) forms.push_back({site.address, site.shape, support, true});
    Form& form = forms[entry->second];
    const Form before = form;
    form.drawable &= site.law.is_proper() || site.proposal;
    form.moving |= !same(form.support.low, support.low) || !same(form.support.high, support.high);
    form.irregular |= form.shape != site.shape || form.support.kind != support.kind;
    const bool lost_bounds = !fresh && form.moving != before.moving && !is_transformable(support);
    if (form.drawable != before.drawable || form.irregular != before.irregular || lost_bounds) {
      throw Stale{};
    }
  }

  std::vector<Form> forms;

 private:
  std::unordered_map<Address, std::size_t> places_;
};

struct Batch {
  Ancestry sites;
  Returns returns;
  std::vector<double> log_weight, log_prior, log_likelihood, log_proposal;
  PopulationStats stats;
  std::string last_zero_weight;
  std::unordered_map<Address, Array> gaps;  ///< Observations with NaN for their missing entries.
};

Array row_of(const Column& column, std::size_t k, std::size_t all) {
  Array value = Array::uninitialised(column.shape, column.dtype);
  for (std::size_t e = 0; double& x : value.fill_span()) x = column.at(k, e++, all);
  return value;
}

nb::list columns_of(const Batch& batch) {
  nb::list columns;
  const std::size_t all = batch.sites.lanes();
  for (const Column& column : batch.sites.generations().back().columns) {
    const std::size_t count = column.count(all), size = column.shape.size();
    const Shape rows{static_cast<std::int64_t>(count)};
    Array values = Array::uninitialised(rows + column.shape, column.dtype);
    Array lanes = Array::uninitialised(rows, DType::Int);
    double* to = values.fill_span().data();
    for (std::size_t k = 0; k < count; ++k) {
      lanes.fill_span()[k] = column.row(k);
      for (std::size_t e = 0; e < size; ++e) *to++ = column.at(k, e, all);
    }
    columns.append(nb::make_tuple(from_address(column.address), column.kind == SiteKind::Sample,
                                  from_array(lanes), from_array(values)));
  }
  return columns;
}

Posterior posterior_of(const Batch& batch, std::vector<double> weights,
                       const std::optional<Selector>& keep) {
  Mentions mentions;
  const Selector kept = mentions.track(keep.value_or(Selector::all()), "keep");
  const std::size_t all = batch.sites.lanes();
  Ancestry sites(all, std::numeric_limits<std::size_t>::max());
  for (const Column& column : batch.sites.generations().back().columns) {
    if (!kept(column.address, column.kind)) continue;
    const auto gap = batch.gaps.find(column.address);
    if (column.dense && gap == batch.gaps.end()) {
      std::ranges::copy(
          column.values,
          sites.column(column.address, column.kind, column.shape, column.dtype).begin());
      continue;
    }
    for (std::size_t k = 0; k < column.count(all); ++k) {
      sites.put(column.row(k), column.address, column.kind,
                gap == batch.gaps.end() ? row_of(column, k, all) : gap->second);
    }
  }
  mentions.check();
  Posterior posterior{.draws = Draws(std::move(sites), std::move(weights)),
                      .returns = batch.returns};
  posterior.stats["missing"] = counted(batch.stats.missing);
  posterior.warnings = batch.stats.warnings;
  return posterior;
}

void refuse_weight(const Site& site) {
  if (site.kind != SiteKind::Factor && !(site.law && is_block(site.law))) return;
  fail(Cause::Unsupported, describe(site.address, site.location), " is a ",
       site.law ? "Block" : "factor",
       ", whose weight a simulation cannot draw from: write it with sample and observe, or train "
       "on real data alone");
}

struct Request {
  std::unordered_map<Address, Rule> rules;
  Survey* survey = nullptr;
  bool simulate = false, pardon = false, complete = false, observations = false;
};

Rule given_rule(const Request& request, const Site& site) {
  if (request.survey != nullptr) request.survey->hear(site);
  const auto found = request.rules.find(site.address);
  if (found == request.rules.end()) return {};
  const Shape& shape = found->second.value.shape();
  if (shape.slice(1, shape.rank()) != site.shape) {
    fail(Cause::Data, describe(site.address, site.location), " has shape ", site.shape,
         ", but the guide's values have shape ", shape.slice(1, shape.rank()));
  }
  return found->second;
}

void note_gaps(const Site& site, Batch& batch) {
  if (site.missing == 0 || !site.value.is_concrete() || !site.present->is_concrete()) return;
  Expr present = *site.present;
  while (present.shape().rank() < site.shape.rank()) present = unsqueeze(present);
  batch.gaps.try_emplace(site.address, where(present, site.value, kNaN).array().as(DType::Real));
}

std::optional<Batch> run_batch(const Model& model, const Request& request, std::size_t size,
                               std::uint64_t seed, const Limits& limits, nb::handle progress) {
  Monitor monitor(to_progress(progress));
  const Selector all = Selector::all(), samples = Selector::kind(SiteKind::Sample);
  const auto runs = model.populate({.size = size,
                                    .key = Key::from_seed(seed),
                                    .watch = request.complete ? all : samples,
                                    .observations = request.observations,
                                    .densities = request.complete,
                                    .returns = request.complete,
                                    .limits = limits,
                                    .monitor = &monitor});
  const std::vector<double> terms(request.complete ? size : 0);
  Batch batch{Ancestry(size, limits.memory), {}, std::vector<double>(size), terms, terms, terms};

  Pardons pardons;
  Policy policy{.rules = {Rule()},
                .pardons = request.pardon ? &pardons : nullptr,
                .witnessed = request.observations ? all : samples};
  policy.witness = [&](const Site& site, std::size_t) {
    const bool latent = site.kind == SiteKind::Sample;
    if (request.simulate) {
      refuse_weight(site);
      policy.rules[0] = {.where = all, .action = latent ? Action::Propose : Action::Predict};
    } else if (latent) {
      policy.rules[0] = given_rule(request, site);
    } else {
      note_gaps(site, batch);
    }
  };
  try {
    runs->advance({.policy = &policy,
                   .to_end = true,
                   .log_weight = batch.log_weight,
                   .log_prior = batch.log_prior,
                   .log_likelihood = batch.log_likelihood,
                   .log_proposal = batch.log_proposal,
                   .sink = &batch.sites});
  } catch (const Survey::Stale&) {
    return std::nullopt;
  }
  if (request.complete) batch.returns = runs->returns();
  batch.stats = runs->stats();
  if (std::ranges::max(batch.log_weight) == -kInfinity) {
    batch.last_zero_weight = pardons.count > 0 ? pardons.first : runs->last_zero_weight();
  }
  return batch;
}

void bind_survey(nb::module_& m) {
  nb::class_<Form>(m, "Form", "What the runs so far had in common at one latent.")
      .def_prop_ro("address",
                   [](const Form& x) { return nb::borrow<nb::any>(from_address(x.address)); })
      .def_prop_ro("shape", [](const Form& x) { return from_shape(x.shape); })
      .def_ro("drawable", &Form::drawable)
      .def_ro("moving", &Form::moving)
      .def_ro("irregular", &Form::irregular)
      .def_prop_ro("whole", [](const Form& x) { return x.support.kind == Support::Kind::Integer; })
      .def_prop_ro("low", [](const Form& x) { return untyped(x.support.low.array()); })
      .def_prop_ro("high", [](const Form& x) { return untyped(x.support.high.array()); })
      .def_prop_ro("coordinates",
                   [](const Form& x) {
                     return is_transformable(x.support) ? unconstrained_size(x.support, x.shape)
                                                        : 0;
                   })
      .def("unconstrain", [](const Form& x, nb::handle value) {
        return untyped(unconstrain(x.support, to_array(value)).array());
      });
  nb::class_<Survey>(m, "Survey")
      .def(nb::init<>())
      .def_prop_ro("forms", [](const Survey& self) { return self.forms; }, nb::rv_policy::move);
}

template <std::vector<double> Batch::* kTerm>
nb::any term(const Batch& batch) {
  return untyped(Array(batch.*kTerm));
}

}  // namespace

void bind_batch(nb::module_& m) {
  using nb::literals::operator""_a;
  bind_survey(m);
  nb::class_<Request>(m, "BatchRequest")
      .def(
          "__init__",
          [](Request* self, Survey* survey, bool simulate, bool pardon, bool complete,
             bool observations) {
            new (self) Request{{}, survey, simulate, pardon, complete, observations};
          },
          nb::kw_only(), "survey"_a.none() = nb::none(), "simulate"_a = false, "pardon"_a = false,
          "complete"_a = false, "observations"_a = false, nb::keep_alive<1, 2>(),
          "A complete batch has densities, deterministic sites and return values.")
      .def(
          "give",
          [](Request& self, nb::handle address, nb::handle values, bool unconstrained) {
            self.rules[to_address(address)] = {
                .where = Selector::all(),
                .action = unconstrained ? Action::Transform : Action::Constrain,
                .value = to_array(values),
                .per_lane = true};
          },
          "A latent's value in each run, or its coordinates padded to its shape.");
  nb::class_<Batch>(m, "Batch")
      .def_prop_ro("columns", columns_of, "Address, whether it is a sample, runs, and values.")
      .def_prop_ro("log_weight", term<&Batch::log_weight>)
      .def_prop_ro("log_prior", term<&Batch::log_prior>)
      .def_prop_ro("log_likelihood", term<&Batch::log_likelihood>)
      .def_prop_ro("log_proposal", term<&Batch::log_proposal>)
      .def_ro("last_zero_weight", &Batch::last_zero_weight)
      .def("posterior", posterior_of, "weights"_a, "keep"_a.none());
  m.def("run_batch", run_batch, "model"_a, "request"_a, "size"_a, "seed"_a, "limits"_a,
        "progress"_a.none(), "None if the survey found that the request is out of date.");
}

}  // namespace worldfork::bindings
