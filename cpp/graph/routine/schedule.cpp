// Loop fusion. Each stage runs its short steps and then one sweep for each length. A step waits for
// the next stage only if it needs the whole of something that a sweep makes. So Xβ, a link and Xᵀr
// share one pass over the data.
#include <algorithm>
#include <tuple>

#include "graph/routine/compiler.hpp"

namespace worldfork::routine {

void schedule(const Tape& tape, std::vector<Step>& steps, std::size_t lanes) {
  const auto tiled = [lanes](const Step& step) { return step.is_tiled(lanes); };
  if (std::ranges::none_of(steps, tiled)) return;

  std::vector<Step*> maker(tape.size());
  const auto wait = [&](const Step& step, NodeId operand) -> std::uint32_t {
    const Step& source = *maker[operand];
    const bool in_step = source.swept == operand && step.sweeps(tape[operand].size);
    return tiled(source) && !in_step ? 1 : 0;
  };
  for (Step& step : steps) {
    for (const NodeId operand : step.operands) {
      if (maker[operand])
        step.stage = std::max(step.stage, maker[operand]->stage + wait(step, operand));
    }
    maker[step.node] = &step;
    if (step.swept != kNoNode) maker[step.swept] = &step;
  }

  // A long result is made as late as it can be, so that it may never leave its tile.
  constexpr std::uint32_t kUnused = ~std::uint32_t{0};
  std::vector<std::uint32_t> latest(tape.size(), kUnused);
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (tiled(*step) && step->swept == step->node && latest[step->node] != kUnused) {
      step->stage = latest[step->node];
    }
    for (const NodeId operand : step->operands) {
      if (maker[operand])
        latest[operand] = std::min(latest[operand], step->stage - wait(*step, operand));
    }
  }
  std::ranges::stable_sort(steps, {}, [&](const Step& step) {
    return std::tuple(step.stage, tiled(step) ? step.rows : 0);
  });
}

}  // namespace worldfork::routine
