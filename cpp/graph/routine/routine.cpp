#include "graph/routine.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "graph/flat.hpp"
#include "graph/routine/compiler.hpp"
#include "graph/simplify.hpp"

namespace worldfork {
namespace routine {
namespace {

/// Several lanes are used if they cost at most this many times one.
constexpr double kWorstLaneCost = 2.2;
/// Past this many nanoseconds, long arrays leave the cache and the rows are worth a thread each. So
/// lanes must then be almost free, as they are in a long loop of small steps.
constexpr double kCostly = 50'000, kWorstCostlyLaneCost = 1.4;

/// Completes the block of a single element.
void repeat_lanes(double* block, std::size_t lanes) {
  for (std::size_t i = lanes; i < kBlock; ++i) block[i] = block[i & (lanes - 1)];
}

/// The outputs, on a tape of their own whose one input is `inputs` end to end.
Simplified extract(std::span<const Expr> inputs, std::span<const Expr> outputs, bool finite) {
  flat::Copier copy(inputs.empty() ? nullptr : inputs[0].tape());
  std::size_t size = 0;
  for (const Expr& input : inputs) size += input.size();
  const Expr all = Expr::input(copy.tape(), flat::shape_of(size), DType::Real);
  for (std::size_t first = 0; const Expr& input : inputs) {
    copy.bind(input.node(), flat::take(all, flat::positions(first, input.size())));
    first += input.size();
  }
  std::vector<NodeId> roots;
  for (const Expr& output : outputs) roots.push_back(copy(output).node_on(*copy.tape()));
  return simplify(*copy.tape(), roots, std::array{finite ? Range::real() : Range{}});
}

Code compile(Simplified formula, Routine::Batching batching) {
  align_matrices(formula.tape, formula.roots);
  const Tape& tape = *formula.tape;
  const Views views(tape);
  std::vector<Step> steps = lower(tape, views, formula.roots);
  const double one = estimate(tape, steps, 1);
  const double many = estimate(tape, steps, kManyLanes);
  const bool batched = batching == Routine::Batching::Cheapest &&
                       many <= (one < kCostly ? kWorstLaneCost : kWorstCostlyLaneCost) * one;
  const std::size_t lanes = batched ? kManyLanes : 1;
  schedule(tape, steps, lanes);
  Code code = link(tape, views, steps, formula.roots, lanes);
  code.cost = batched ? many : one;
  return code;
}

}  // namespace

void run_plain(const Instruction& instruction, double* memory, std::size_t, std::size_t) {
  const auto& call = static_cast<const PlainCall&>(*instruction.details);
  const std::size_t lanes = call.lanes;
  double* const out = memory + instruction.out.offset;
  boost::container::small_vector<std::span<const double>, 32> operands(call.operands.size());
  for (std::size_t lane = 0; lane < lanes; ++lane) {
    double* scratch = memory + instruction.c.offset;
    for (std::size_t k = 0; k < operands.size(); ++k) {
      const auto [offset, size] = call.operands[k];
      operands[k] = {lanes == 1 ? memory + offset : scratch, size};
      for (std::size_t i = 0; lanes > 1 && i < size; ++i)
        *scratch++ = memory[offset + i * lanes + lane];
    }
    const std::span result(lanes == 1 ? out : scratch, call.size);
    if (call.function) {
      call.function->evaluate({operands.data(), operands.size()}, result);
    } else {
      evaluate(call.op, call.op_dims, {operands.data(), operands.size()}, result);
    }
    for (std::size_t i = 0; lanes > 1 && i < call.size; ++i) out[i * lanes + lane] = result[i];
  }
  if (call.size == 1) repeat_lanes(out, lanes);
}

}  // namespace routine

using namespace routine;

Routine::Routine(std::span<const Expr> inputs, std::span<const Expr> outputs, Batching batching,
                 bool finite_inputs) {
  auto code = std::make_shared<Code>(compile(extract(inputs, outputs, finite_inputs), batching));
  memory_.resize(code->memory_size / kBlock);
  for (const auto& [offset, value] : std::exchange(code->constants, {})) {
    double* to = reinterpret_cast<double*>(memory_.data()) + offset;
    if (value.size() == 1) std::fill_n(to, kBlock, value[0]);
    for (const double element : value.elements()) to = std::fill_n(to, code->lanes, element);
  }
  code_ = std::move(code);
}

std::size_t Routine::lanes() const { return code_->lanes; }
bool Routine::concurrent() const { return code_->concurrent; }
double Routine::cost() const { return code_->cost; }

void Routine::evaluate(const double* in, std::size_t rows) {
  const Code& code = *code_;
  auto* const memory = reinterpret_cast<double*>(memory_.data());
  const auto [offset, size] = code.input;
  double* const to = memory + offset;
  if (code.lanes == 1) {
    std::copy_n(in, size, to);
  } else if (rows == kManyLanes) {
    code.ports->interleave(in, size, to);
  } else {
    std::array<const double*, kManyLanes> from{};
    for (std::size_t r = 0; r < kManyLanes; ++r) from[r] = in + (r < rows ? r * size : 0);
    for (std::size_t i = 0; i < size; ++i) {
      for (std::size_t r = 0; r < kManyLanes; ++r) to[i * kManyLanes + r] = from[r][i];
    }
  }
  if (size == 1) repeat_lanes(to, code.lanes);

  const Instruction* first = code.instructions.data();
  for (const auto [end, length] : code.segments) {
    const Instruction* const last = code.instructions.data() + end;
    for (const Instruction* next = first; length == 0 && next != last; ++next) {
      next->kernel(*next, memory, 0, next->length);
    }
    for (std::size_t begin = 0; begin < length; begin += kTile) {
      const std::size_t stop = std::min(begin + kTile, length);
      for (const Instruction* next = first; next != last; ++next)
        next->kernel(*next, memory, begin, stop);
    }
    first = last;
  }
}

const double* Routine::output(std::size_t index) const {
  return reinterpret_cast<const double*>(memory_.data()) + code_->outputs[index].offset;
}

void Routine::read(std::size_t index, double* out, std::size_t rows) const {
  const double* from = output(index);
  const std::size_t size = code_->outputs[index].size;
  const std::size_t lanes = code_->lanes;
  if (lanes == 1 && size > kBlock) {
    std::copy_n(from, size, out);
    return;
  }
  if (rows == kManyLanes) return code_->ports->separate(from, size, out);
  for (std::size_t r = 0; r < rows; ++r) {
    for (std::size_t i = 0; i < size; ++i) *out++ = from[i * lanes + r];
  }
}

void Routine::run(std::span<const double> in, std::span<double> out) {
  evaluate(in.data(), 1);
  double* to = out.data();
  for (std::size_t index = 0; index < code_->outputs.size(); ++index) {
    read(index, to, 1);
    to += code_->outputs[index].size;
  }
}

}  // namespace worldfork
