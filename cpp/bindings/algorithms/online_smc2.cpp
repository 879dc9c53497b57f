// The native side of an SMC² cursor. Python holds the variables of the model's runs, in a `Filter`
// whose `live` is a bank, and makes a new one whenever the banks are selected or mixed.
#include <nanobind/stl/string.h>

#include <algorithm>

#include "bindings/algorithms/numbers.hpp"
#include "bindings/algorithms/online.hpp"
#include "infer/particle/bank.hpp"
#include "infer/particle/chains.hpp"

namespace worldfork::bindings {
namespace {

using particle::Bank;
using particle::Nested;
using particle::Thetas;

Bank& bank_of(nb::handle filter) {
  return static_cast<Bank&>(nb::cast<Legs&>(filter.attr("live")).course());
}

template <class... Arguments>
nb::object new_bank(Arguments&&... arguments) {
  return nb::cast(new Legs(std::make_unique<Bank>(std::forward<Arguments>(arguments)...)),
                  nb::rv_policy::take_ownership);
}

class LiveNested final : private particle::Filters {
 public:
  /// `opening` is the model up to its first wait.
  LiveNested(const Model& opening, const Smc2Options& options, const SmcOptions& filter,
             std::size_t lag)
      : lag_(lag),
        key_(Key::from_seed(filter.seed).split(1)),
        monitor_(to_progress(nb::none())),
        nested_(std::make_shared<Nested>(opening, options, interruptible(filter),
                                         Key::from_seed(filter.seed).split(0), monitor_)) {}

  /// `rerun(bank)` gives the filter of a new bank, after the data so far.
  void start(nb::handle rerun) {
    rerun_ = rerun;
    nested_->start(*this);
  }

  void refresh(nb::handle rerun) {
    rerun_ = rerun;
    current().refresh(*this);
  }

  /// It has heard of every leg that the bank has run.
  Nested& current() {
    const Bank& bank = bank_of(filter);
    if (nested_->state().stages < bank.legs()) nested_->reweigh(bank.log_evidences());
    return *nested_;
  }

  /// Also gives the lane of each draw.
  nb::tuple posterior(std::string engine) {
    const Bank::Members& members = bank_of(filter).members();
    const std::size_t size = nested_->filter().particles;
    std::vector<double> weights(size);
    std::vector<std::size_t> lanes;
    std::size_t missing = 0;
    const auto draw = [&](std::size_t i, Chance& chance, const particle::Path* like) {
      weight_kernels().exponentiate(members[i]->log_weights().data(), weights.data(), size);
      const auto lane = static_cast<Lane>(chance.pick(weights));
      lanes.resize(i, lanes.empty() ? i * size + lane : lanes.back());
      lanes.push_back(i * size + lane);
      missing = members[i]->missing();
      return particle::trace_path(members[i]->paths(), {}, lane, like);
    };
    Posterior result = current().result(draw, nested_->filter());
    lanes.resize(members.size(), lanes.back());
    result.engine = std::move(engine);
    particle::add_count(result, "missing", missing);
    return nb::make_tuple(std::move(result), from_numbers(lanes));
  }

  nb::dict save() {
    const Nested::State& state = current().state();
    nb::list parameters, filters;
    for (std::size_t k = 0; const Array& values : particle::stack_values(state.values, 1))
      parameters.append(nb::make_tuple(from_address(nested_->names()[k++]), from_array(values)));
    for (const auto& member : bank_of(filter).members())
      filters.append(member ? nb::object(from_saved(member->save())) : nb::none());
    nb::dict result;
    result["legs"] = state.stages;
    result["parameters"] = parameters;
    result["filters"] = filters;
    result["log_weights"] = from_numbers(state.log_weights);
    result["log_normaliser"] = state.log_normaliser;
    result["moves_due"] = state.moves_due;
    result["ess_history"] = from_numbers(state.effective_sizes);
    result["resampled"] = from_numbers(state.resampled);
    result["proposed"] = state.proposed;
    result["accepted"] = state.accepted;
    result["steps"] = state.walk ? from_array(state.walk->factor()) : nb::none();
    result["invalid"] = state.pardons.count;
    result["first_invalid"] = state.pardons.first;
    return result;
  }

  /// In place of `start`. Gives the bank for `filter`.
  nb::object load(const nb::dict& from) {
    Nested::State state{.values = to_thetas(from["parameters"]),
                        .log_weights = to_numbers(from["log_weights"]),
                        .log_normaliser = nb::cast<double>(from["log_normaliser"]),
                        .stages = nb::cast<std::size_t>(from["legs"]),
                        .moves_due = nb::cast<std::size_t>(from["moves_due"]),
                        .effective_sizes = to_numbers(from["ess_history"]),
                        .resampled = to_numbers(from["resampled"]),
                        .proposed = nb::cast<double>(from["proposed"]),
                        .accepted = nb::cast<double>(from["accepted"]),
                        .pardons = {nb::cast<std::size_t>(from["invalid"]),
                                    nb::cast<std::string>(from["first_invalid"])}};
    const std::size_t count = state.values.size();
    const auto filters = nb::cast<nb::list>(from["filters"]);
    require(state.log_weights.size() == count && filters.size() == count);
    if (const nb::object steps = from["steps"]; !steps.is_none()) {
      Rng rng(key_);
      const auto d = std::ssize(nested_->parameters().locate(state.values[0].value(), rng));
      require(to_array(steps).shape() == Shape{d, d});
      state.walk.emplace(to_array(steps));
    }
    Bank::Members members;
    for (const nb::handle saved : filters) {
      require(saved.is_none() == (state.log_weights[members.size()] == -kInfinity));
      members.push_back(
          saved.is_none() ? nullptr : member(to_saved(saved, nested_->filter().particles, false)));
      state.log_evidences.push_back(members.back() ? members.back()->log_evidence() : -kInfinity);
    }
    require(std::ranges::max(state.log_weights) > -kInfinity);
    nb::object bank = new_bank(nested_, std::move(members), state.stages, key_);
    nested_->resume(std::move(state));
    return bank;
  }

  nb::object filter = nb::none();

 private:
  Thetas to_thetas(nb::handle parameters) const {
    const Thetas& drawn = nested_->state().values;
    const particle::Values like = particle::stack_values(drawn, 1);
    require(nb::len(parameters) == like.size());
    Thetas thetas(drawn.size(), particle::Values());
    for (std::size_t k = 0; k < like.size(); ++k) {
      const Array values = to_array(parameters[k][1]);
      require(to_address(parameters[k][0]) == nested_->names()[k] &&
              values.shape() == like[k].shape());
      for (std::size_t i = 0; i < thetas.size(); ++i) thetas[i].value().push_back(values.row(i));
    }
    return thetas;
  }

  std::shared_ptr<Online> member(Online::Saved saved) const {
    std::shared_ptr<Online> made = Bank::new_member(*nested_, lag_);
    made->load(std::move(saved));
    return made;
  }

  void select(std::span<const Lane> ancestors, Key /*key*/) override {
    const Bank& bank = bank_of(filter);
    Bank::Members members;
    for (std::size_t i = 0; i < ancestors.size(); ++i) {
      const std::shared_ptr<Online>& parent = bank.members()[ancestors[i]];
      const bool is_first = i == 0 || ancestors[i] != ancestors[i - 1];
      members.push_back(is_first ? parent : member(parent->save()));
    }
    const std::vector<Lane> sources(ancestors.begin(), ancestors.end());
    filter = filter.attr("regrouped")(new_bank(nested_, std::move(members), bank.legs(), key_),
                                      from_numbers(sources));
  }

  void challenge(const Thetas& proposals, Key key, const Judge& judge) override {
    if (std::ranges::none_of(proposals, &std::optional<particle::Values>::has_value)) return;
    const bool is_first = filter.is_none();
    const nb::object trial =
        rerun_(new_bank(nested_, proposals, lag_, is_first ? key_ : key, !is_first));
    const Bank& tried = bank_of(trial);
    const std::vector<double> log_evidences = tried.log_evidences();
    std::vector<std::size_t> sources(proposals.size());  // the trial's come after the others
    for (std::size_t i = 0; i < proposals.size(); ++i)
      sources[i] = proposals[i] && judge(i, log_evidences[i]) ? proposals.size() + i : i;
    if (is_first) {
      filter = trial;
    } else if (std::ranges::max(sources) >= proposals.size()) {
      Bank::Members members = bank_of(filter).members();
      for (std::size_t i = 0; i < members.size(); ++i) {
        if (sources[i] != i) members[i] = tried.members()[i];
      }
      filter = filter.attr("regrouped")(new_bank(nested_, std::move(members), tried.legs(), key_),
                                        from_numbers(sources), trial);
    }
  }

  std::size_t lag_;
  Key key_;  // of the filters that take the pushes
  Monitor monitor_;
  std::shared_ptr<Nested> nested_;
  nb::handle rerun_;  // during a call that has one
};

}  // namespace

void bind_online_smc2(nb::module_& m) {
  nb::class_<LiveNested>(m, "LiveNested")
      .def(nb::init<const Model&, const Smc2Options&, const SmcOptions&, std::size_t>(),
           nb::keep_alive<1, 2>())
      .def_rw("filter", &LiveNested::filter)
      .def("start", &LiveNested::start)
      .def("refresh", &LiveNested::refresh)
      .def("posterior", &LiveNested::posterior)
      .def("save", &LiveNested::save)
      .def("load", &LiveNested::load)
      .def_prop_ro("log_evidence", [](LiveNested& self) { return self.current().log_evidence(); })
      .def_prop_ro("log_weights", [](LiveNested& self) {
        return from_numbers(self.current().state().log_weights);
      });
}

}  // namespace worldfork::bindings
