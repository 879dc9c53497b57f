#include "graph/lanes/incident.hpp"

#include "worldfork/core/error.hpp"

namespace worldfork::lanes {

void Incident::record(std::size_t stage, const StageCode& routine, const Job& job,
                      std::size_t lane) {
  stage_ = stage;
  routine_ = routine.shared_from_this();
  noise_ = {job.noise.key, job.noise.first + lane, job.noise.lanes};
  inputs_.clear();
  for (std::size_t i = 0; const Source& input : job.inputs) {
    const std::size_t size = job.code.places[i++].size;
    for (std::size_t e = 0; e < size; ++e) {
      inputs_.push_back(input.at(e, lane));
    }
  }
}

/// The stage's sites with the values that they had.
Lowered Incident::replay(Plan& plan) const {
  Lowered lowered = plan.probe(stage_, routine_->situation);
  const Code& code = lowered.assembled.code;
  std::vector<double> spread;
  for (const double x : inputs_) spread.insert(spread.end(), kGroup, x);
  std::vector<Source> inputs;
  for (std::size_t offset = 0; inputs.size() < code.inputs;) {
    const Place& place = code.places[inputs.size()];
    inputs.push_back(place.shared() ? Source{inputs_.data() + offset, 0}
                                    : Source{spread.data() + offset * kGroup, kGroup});
    offset += place.size;
  }
  std::vector<std::vector<double>> values;
  std::vector<Target> outputs;
  values.reserve(code.outputs.size());
  outputs.reserve(code.outputs.size());
  for (const std::uint32_t place : code.outputs) {
    outputs.push_back({values.emplace_back(code.places[place].size).data(), 1});
  }
  double log_weight = 0;
  Machine(std::numeric_limits<std::size_t>::max(), nullptr)
      .run({code, lowered.assembled.pool, inputs, outputs, {&log_weight, 1}, noise_});
  for_each_probe(lowered, [value = values.begin()](const Expr& x) mutable {
    return Array(*value++, x.shape(), x.dtype());
  });
  return lowered;
}

std::string Incident::zero_weight(Plan& plan) const {
  if (!routine_) return {};
  const Lowered lowered = replay(plan);
  double log_weight = 0;
  for (std::size_t i = 0; i < lowered.sites.size(); ++i) {
    log_weight += lowered.log_weights[i].item();
    if (log_weight == -kInfinity || i + 1 == lowered.sites.size())
      return describe(lowered.sites[i]);
  }
  return {};
}

void Incident::raise(Plan& plan) const {
  const Lowered lowered = replay(plan);
  double log_weight = 0;
  for (std::size_t i = 0; i < lowered.sites.size(); ++i) {
    check_parameters(lowered.sites[i]);
    check_weight(lowered.sites[i], log_weight += lowered.log_weights[i].item());
  }
  // Each term is in order by itself: the sum overflowed, or a parameter is within rounding of a
  // bound.
  const Site& last = plan.schedule().stage(stage_).sites.back();
  fail(Cause::Numerical, "the log weight is NaN or +inf by ",
       describe(last.address, last.location));
}

}  // namespace worldfork::lanes
