// The native side of a cursor. Python makes a model for each push, and keeps the form of the state.
#include "infer/online.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <algorithm>

#include "bindings/convert.hpp"
#include "bindings/tap.hpp"
#include "graph/lanes/steps.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::bindings {
namespace {

/// One push on the worlds engine. The model learns its lane from the sample ".lane".
class WorldsLeg final : public Leg {
 public:
  /// `barrier_due()` says whether some run has ended with a barrier that it deferred.
  WorldsLeg(const Model& model, const Launch& launch, nb::handle barrier_due)
      : runs_(model.populate(launch)), barrier_due_(barrier_due) {
    policy_.rules.push_back({.where = Selector::name(".lane"),
                             .action = Action::Intervene,
                             .value = Array::range(launch.size),
                             .per_lane = true});
  }

  bool advance(const Step& step) override {
    Step own = step;
    own.policy = &policy_;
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
  Policy policy_;
  bool ended_ = false;
};

template <class Number>
nb::object from_numbers(const std::vector<Number>& numbers) {
  return from_array(Array(std::vector<double>(numbers.begin(), numbers.end())));
}

std::vector<double> to_numbers(nb::handle values) {
  const Array array = to_array(values);
  return {array.elements().begin(), array.elements().end()};
}

void require(bool sound) {
  if (!sound) fail(Cause::Data, "the saved particles do not fit together");
}

std::vector<Lane> to_lanes(nb::handle values, std::size_t count) {
  const std::vector<double> lanes = to_numbers(values);
  require(std::ranges::all_of(lanes,
                              [&](double x) { return x >= 0 && x < static_cast<double>(count); }));
  return {lanes.begin(), lanes.end()};
}

nb::list from_generations(const History::Generations& generations) {
  nb::list result;
  for (const Generation& generation : generations) {
    nb::list columns;
    for (const Column& c : generation.columns) {
      columns.append(nb::make_tuple(from_address(c.address), c.kind == SiteKind::Sample,
                                    from_shape(c.shape), static_cast<int>(c.dtype),
                                    c.dense ? nb::none() : from_numbers(c.rows),
                                    from_numbers(c.values)));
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
          to_shape(c[2]),   static_cast<DType>(std::clamp(nb::cast<int>(c[3]), 0, 2)),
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

SmcOptions interruptible(SmcOptions options) {
  options.progress = to_progress(nb::none());
  return options;
}

class Live {
 public:
  Live(const SmcOptions& options, std::size_t lag)
      : filtering_(!options.filtered.is_none()),
        online_(interruptible(options), lag, Key::from_seed(options.seed)),
        stepper_(online_.launch()) {}

  /// Runs the first of `steps` whose assumptions hold, and says whether there is one.
  bool push_graph(const nb::list& steps, nb::handle item) {
    item_.clear();
    for (const nb::handle leaf : item) item_.push_back(to_array(leaf));
    for (int index = 0; const nb::handle each : steps) {
      if (stepper_.begin(nb::cast<lanes::RecordedStep&>(each), item_, online_.next_key())) {
        const nb::gil_scoped_release unlocked;
        online_.run(stepper_);
        stepper_.commit();
        step = index;
        return true;
      }
      ++index;
    }
    return false;
  }

  void push_worlds(const Model& model, nb::handle barrier_due) {
    Launch launch = online_.launch();
    launch.watch = launch.watch & ~Selector::name(".lane");
    WorldsLeg leg(model, launch, barrier_due);
    online_.run(leg);
    outcomes = leg.returns();
    step = -1;
  }

  /// Each carried value, and whether all lanes share it.
  nb::list values(std::optional<Lane> only) const {
    nb::list values;
    for (std::size_t i = 0; i < stepper_.count(); ++i) {
      const auto [array, shared] = stepper_.value(i, only);
      values.append(nb::make_tuple(from_array(array), shared));
    }
    return values;
  }

  void assign(nb::handle pairs) {
    std::vector<lanes::Stepper::Value> values;
    for (const nb::handle pair : pairs)
      values.push_back({to_array(pair[0]), nb::cast<bool>(pair[1])});
    stepper_.assign(values);
  }

  nb::dict save() const {
    const Online::Saved saved = online_.save();
    nb::dict result;
    result["legs"] = saved.legs;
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

  void load(const nb::dict& from) {
    Online::Saved saved{nb::cast<std::size_t>(from["legs"]),
                        nb::cast<std::size_t>(from["missing"]),
                        nb::cast<double>(from["log_evidence"]),
                        {to_numbers(from["log_weights"]), nb::cast<double>(from["log_normaliser"]),
                         nb::cast<double>(from["least_ess"])},
                        {to_generations(from["paths"]), {}, to_generations(from["filter"], false)}};
    const std::size_t lanes = online_.log_weights().size();
    const auto& [paths, recent, filter] = saved.history;
    require(saved.balance.log_weights.size() == lanes && !paths.empty() &&
            paths.back().rows == lanes);
    require(filtering_ ? filter.size() == 4 && filter[0].rows == 1 && filter[1].rows == 1 &&
                             filter[2].rows == lanes && filter[3].rows == lanes
                       : filter.empty());
    for (const nb::handle push : from["recent"]) {
      saved.history.recent.push_back(to_generations(push));
      require(
          std::ranges::all_of(recent.back(), [&](const Generation& g) { return g.rows == lanes; }));
    }
    online_.load(std::move(saved));
  }

  Online& online() { return online_; }

  // Of the last leg. They are kept, and not returned, so that Ctrl-C cannot lose them.
  int step = -1;     ///< Which of the steps ran; -1 on the worlds engine.
  Returns outcomes;  ///< On the worlds engine.

 private:
  bool filtering_;
  Online online_;
  lanes::Stepper stepper_;
  std::vector<Array> item_;
};

}  // namespace

void bind_online(nb::module_& m) {
  nb::class_<Live>(m, "Live")
      .def(nb::init<const SmcOptions&, std::size_t>())
      .def("push_graph", &Live::push_graph)
      .def("push_worlds", &Live::push_worlds)
      .def("values", &Live::values, nb::arg("only").none())
      .def_ro("step", &Live::step)
      .def_ro("outcomes", &Live::outcomes)
      .def_prop_ro("legs", [](Live& self) { return self.online().legs(); })
      .def("assign", &Live::assign)
      .def("save", &Live::save)
      .def("load", &Live::load)
      .def("posterior",
           [](Live& self, std::string engine, bool finished) {
             return self.online().posterior(std::move(engine), finished);
           })
      .def_prop_ro("log_evidence", [](Live& self) { return self.online().log_evidence(); })
      .def_prop_ro("log_weights",
                   [](Live& self) { return from_array(Array(self.online().log_weights())); });
}

}  // namespace worldfork::bindings
