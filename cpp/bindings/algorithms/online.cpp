// The native side of a cursor. Python makes a model for each push, and keeps the form of the state.
#include "bindings/algorithms/online.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <algorithm>

#include "bindings/algorithms/numbers.hpp"
#include "bindings/convert.hpp"
#include "bindings/runs/tap.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::bindings {
namespace {

/// One push on the worlds engine. The model learns its lane from the sample ".lane".
class WorldsLeg final : public Leg {
 public:
  /// `barrier_due()` says whether some run has ended with a barrier that it deferred.
  WorldsLeg(const Model& model, const Launch& launch, nb::handle barrier_due)
      : runs_(model.populate(launch)), barrier_due_(barrier_due), lanes_(launch.size) {}

  bool advance(const Step& step) override {
    if (!policy_) {
      policy_ = step.policy != nullptr ? *step.policy : Policy();
      const Selector lane = Selector::name(".lane");
      if (policy_->witness) policy_->witnessed = policy_->witnessed & ~lane;
      policy_->rules.push_back({.where = lane,
                                .action = Action::Intervene,
                                .value = Array::range(lanes_),
                                .per_lane = true});
    }
    Step own = step;
    own.policy = &*policy_;
    ended_ = !runs_->advance(own);
    return !ended_ || nb::cast<bool>(barrier_due_());
  }
  void select(std::span<const Lane> ancestors) override { runs_->select(ancestors); }
  std::string last_zero_weight() override { return runs_->last_zero_weight(); }
  bool ended() const override { return ended_; }
  std::size_t missing() const override { return runs_->stats().missing; }
  Returns returns() { return runs_->returns(); }

 private:
  std::unique_ptr<Population> runs_;
  nb::handle barrier_due_;
  std::size_t lanes_;
  std::optional<Policy> policy_;  // that of the first advance, with the rule for ".lane"
  bool ended_ = false;
};

std::vector<Lane> to_lanes(nb::handle values, std::size_t count) {
  const std::vector<double> lanes = to_numbers(values);
  require(std::ranges::all_of(lanes,
                              [&](double x) { return x >= 0 && x < static_cast<double>(count); }));
  return {lanes.begin(), lanes.end()};
}

std::string kind_of(DType dtype) {
  return dtype == DType::Real ? "f" : dtype == DType::Int ? "i" : "b";
}

DType to_dtype(nb::handle kind) {
  const auto name = nb::cast<std::string>(kind);
  return name == "f" ? DType::Real : name == "i" ? DType::Int : DType::Bool;
}

nb::list from_generations(const History::Generations& generations) {
  nb::list result;
  for (const Generation& generation : generations) {
    nb::list columns;
    for (const Column& c : generation.columns) {
      columns.append(nb::make_tuple(
          from_address(c.address), c.kind == SiteKind::Sample, from_shape(c.shape),
          kind_of(c.dtype), c.dense ? nb::none() : from_numbers(c.rows), from_numbers(c.values)));
    }
    result.append(nb::make_tuple(generation.rows, from_numbers(generation.parents), columns));
  }
  return result;
}

/// Each generation has its parents in the one before, or else as many rows.
History::Generations to_generations(nb::handle saved, bool linked = true) {
  History::Generations result;
  for (const nb::handle each : saved) {
    const auto rows = nb::cast<std::size_t>(each[0]);
    const std::size_t before = linked && !result.empty() ? result.back().rows : rows;
    Generation generation{rows, to_lanes(each[1], before), {}};
    require(generation.parents.empty() ? rows == before : generation.parents.size() == rows);
    for (const nb::handle c : each[2]) {
      Column column{
          to_address(c[0]), nb::cast<bool>(c[1]) ? SiteKind::Sample : SiteKind::Deterministic,
          to_shape(c[2]),   to_dtype(c[3]),
          c[4].is_none(),   {},
          to_numbers(c[5])};
      if (!column.dense) column.rows = to_lanes(c[4], rows);
      require(!column.address.empty() &&
              column.values.size() == column.count(rows) * column.shape.size());
      generation.columns.push_back(std::move(column));
    }
    result.push_back(std::move(generation));
  }
  return result;
}

/// Gives each address a value for each lane.
void pin_lanes(SmcOptions& options, nb::handle pairs) {
  for (const nb::handle pair : pairs) {
    options.policy.rules.push_back({.where = Selector::addresses({to_address(pair[0])}),
                                    .value = to_array(pair[1]),
                                    .per_lane = true});
  }
}

/// Starts whole runs of `model` at the pinned values, and rejuvenates those that have weight. Gives
/// their samples, and how many moves were proposed and accepted.
nb::tuple move_runs(const Model& model, SmcOptions options, nb::handle log_weights) {
  Monitor monitor(to_progress(nb::none()));
  const Selector own = ~Selector::name(".lane");
  const Key key = Key::from_seed(options.seed);
  const auto runs = model.populate({.size = options.particles,
                                    .key = key.split(0),
                                    .watch = Selector::kind(SiteKind::Sample) & own,
                                    .movable = options.anchors & own,
                                    .limits = options.limits,
                                    .monitor = &monitor});
  for (Rule& rule : options.policy.rules) rule.action = Action::Initial;
  std::vector<double> weights = to_numbers(log_weights);
  runs->advance({.policy = &options.policy, .to_end = true, .log_weight = weights});
  Rejuvenator mover(options.rejuvenate);
  mover.move(*runs, {}, [&](Lane lane) { return key.split(1).split(lane); }, monitor);
  Journal samples(options.particles);
  runs->paths(samples);
  return nb::make_tuple(from_generations(samples.generations), mover.counts().proposed,
                        mover.counts().accepted);
}

/// The particles of `wf.online`.
class Live : public Legs {
 public:
  Live(const SmcOptions& options, std::size_t lag)
      : Legs(std::make_unique<Online>(interruptible(options), lag, Key::from_seed(options.seed))),
        filtering_(!options.filtered.is_none()) {}

  Online& online() { return static_cast<Online&>(course()); }
  void load(const nb::dict& from) {
    online().load(to_saved(from, online().log_weights().size(), filtering_));
  }

 private:
  bool filtering_;
};

}  // namespace

void require(bool sound) {
  if (!sound) fail(Cause::Data, "the saved particles do not fit together");
}

SmcOptions interruptible(SmcOptions options) {
  options.progress = to_progress(nb::none());
  return options;
}

nb::dict from_saved(const Online::Saved& saved) {
  nb::dict result;
  result["legs"] = saved.legs;
  result["resampled"] = saved.resampled;
  result["missing"] = saved.missing;
  result["log_evidence"] = saved.log_evidence;
  result["log_weights"] = from_numbers(saved.balance.log_weights);
  result["log_normaliser"] = saved.balance.log_normaliser;
  result["least_ess"] = saved.balance.least_effective_size;
  result["paths"] = from_generations(saved.history.paths);
  result["filter"] = from_generations(saved.history.filter);
  nb::list recent;
  for (const auto& push : saved.history.recent) recent.append(from_generations(push));
  result["recent"] = recent;
  return result;
}

Online::Saved to_saved(nb::handle from, std::size_t lanes, bool filtering) {
  // Field by field: GCC 12 destroys a nested aggregate twice if a later initialiser throws.
  Online::Saved saved;
  saved.legs = nb::cast<std::size_t>(from["legs"]);
  saved.missing = nb::cast<std::size_t>(from["missing"]);
  saved.resampled = nb::cast<bool>(from["resampled"]);
  saved.log_evidence = nb::cast<double>(from["log_evidence"]);
  saved.balance.log_weights = to_numbers(from["log_weights"]);
  saved.balance.log_normaliser = nb::cast<double>(from["log_normaliser"]);
  saved.balance.least_effective_size = nb::cast<double>(from["least_ess"]);
  saved.history.paths = to_generations(from["paths"]);
  saved.history.filter = to_generations(from["filter"], false);
  const auto& [paths, recent, filter] = saved.history;
  require(saved.balance.log_weights.size() == lanes && !paths.empty() &&
          paths.back().rows == lanes);
  require(filtering ? filter.size() == 4 && filter[0].rows == 1 && filter[1].rows == 1 &&
                          filter[2].rows == lanes && filter[3].rows == lanes
                    : filter.empty());
  for (const nb::handle push : from["recent"]) {
    saved.history.recent.push_back(to_generations(push));
    require(
        std::ranges::all_of(recent.back(), [&](const Generation& g) { return g.rows == lanes; }));
  }
  return saved;
}

bool Legs::push_graph(const nb::list& steps, nb::handle item) {
  item_.clear();
  for (const nb::handle leaf : item) item_.push_back(to_array(leaf));
  for (int index = 0; const nb::handle each : steps) {
    if (stepper_.begin(nb::cast<lanes::RecordedStep&>(each), item_, course_->next_key())) {
      const nb::gil_scoped_release unlocked;
      course_->run(stepper_);
      stepper_.commit();
      step = index;
      return true;
    }
    ++index;
  }
  return false;
}

void Legs::push_worlds(const Model& model, nb::handle barrier_due) {
  Launch launch = course_->launch();
  launch.watch = launch.watch & ~Selector::name(".lane");
  WorldsLeg leg(model, launch, barrier_due);
  course_->run(leg);
  outcomes = leg.returns();
  step = -1;
}

nb::list Legs::values(std::optional<Lane> only) const {
  nb::list values;
  for (std::size_t i = 0; i < stepper_.count(); ++i) {
    const auto [array, shared] = stepper_.value(i, only);
    values.append(nb::make_tuple(from_array(array), shared));
  }
  return values;
}

void Legs::assign(nb::handle pairs) {
  std::vector<lanes::Stepper::Value> values;
  for (const nb::handle pair : pairs)
    values.push_back({to_array(pair[0]), nb::cast<bool>(pair[1])});
  stepper_.assign(values);
}

void bind_online(nb::module_& m) {
  nb::class_<Legs>(m, "Legs")
      .def("push_graph", &Legs::push_graph)
      .def("push_worlds", &Legs::push_worlds)
      .def("values", &Legs::values, nb::arg("only").none())
      .def("assign", &Legs::assign)
      .def_ro("step", &Legs::step)
      .def_ro("outcomes", &Legs::outcomes)
      .def_prop_ro("legs", [](Legs& self) { return self.course().legs(); })
      .def_prop_ro("log_weights",
                   [](Legs& self) { return from_array(Array(self.course().log_weights())); });
  nb::class_<Live, Legs>(m, "Live")
      .def(nb::init<const SmcOptions&, std::size_t>())
      .def("save", [](Live& self) { return from_saved(self.online().save()); })
      .def("load", &Live::load)
      .def_prop_ro("resampled", [](Live& self) { return self.online().resampled(); })
      .def("posterior",
           [](Live& self, std::string engine, bool finished) {
             return self.online().posterior(std::move(engine), finished);
           })
      .def_prop_ro("log_evidence", [](Live& self) { return self.online().log_evidence(); });
  m.def("pin_lanes", &pin_lanes);
  m.def("move_runs", &move_runs);
  bind_online_smc2(m);
}

}  // namespace worldfork::bindings
