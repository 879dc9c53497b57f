#include "graph/lanes/machine.hpp"

#include <algorithm>
#include <utility>

#include "graph/lanes/ode.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/core/executor.hpp"
#include "worldfork/expr/scalar.hpp"

namespace worldfork::lanes {
namespace {

using Kind = Instruction::Kind;

constexpr std::size_t kFirstCacheDoubles = 3072, kSecondCacheDoubles = 65536;
constexpr std::size_t kLargestTile = 512, kUnrolledTile = 32;
constexpr std::size_t kMostRowsAcrossLanes = std::size_t{1} << 20;
constexpr std::size_t kCallCost = 500, kPartCost = 5000;  // nanoseconds

void keep_least(std::optional<std::size_t>& lane, std::optional<std::size_t> other) {
  if (other && (!lane || other < lane)) lane = other;
}

#define WORLDFORK_ON_NUMBERS(function, ...)                                                 \
  [](const double* a, [[maybe_unused]] const double* b, [[maybe_unused]] const double* c) { \
    return static_cast<double>(worldfork::function(__VA_ARGS__));                           \
  },
#define WORLDFORK_UNARY(Name, function, result) WORLDFORK_ON_NUMBERS(function, *a)
#define WORLDFORK_BINARY(Name, function, result) WORLDFORK_ON_NUMBERS(function, *a, *b)
#define WORLDFORK_TERNARY(Name, function, result) WORLDFORK_ON_NUMBERS(function, *a, *b, *c)
/// The elementwise operations, by `Op`.
constexpr double (*kOnNumbers[])(const double*, const double*, const double*) = {
    WORLDFORK_UNARY_OPS(WORLDFORK_UNARY) WORLDFORK_BINARY_OPS(WORLDFORK_BINARY)
        WORLDFORK_TERNARY_OPS(WORLDFORK_TERNARY)};

bool is_pointwise(const Instruction& instruction) {
  return instruction.kind == Kind::Fused || is_elementwise(instruction.op) ||
         is_noise(instruction.op);
}

}  // namespace

void check_memory(std::size_t doubles, std::size_t limit) {
  if (doubles <= limit / sizeof(double)) return;
  fail(Cause::Limit, "the particles' values need more than ", limit,
       " bytes: use fewer particles, return less, or raise the limit memory");
}

void Outcome::merge(const Outcome& other) {
  keep_least(failed, other.failed);
  keep_least(zeroed, other.zeroed);
  pardoned += other.pardoned;
}

Machine::Machine(std::size_t memory_limit, Monitor* monitor, Isa isa)
    : elementwise_(lane_elementwise_kernels(isa)),
      chains_(lane_chain_kernels(isa)),
      arrays_(lane_array_kernels(isa)),
      noise_(lane_noise_kernels(isa)),
      memory_limit_(memory_limit),
      monitor_(monitor),
      isa_(isa),
      weights_(kLargestTile) {}

std::size_t Machine::tile_lanes() const {
  const Code& code = job_->code;
  const std::size_t lanes = job_->log_weight.size(), rows = code.rows + code.lane_inputs.size() + 1;
  if ((lanes <= kGroup / 2 && code.widest >= kUnrolledTile) || rows > kMostRowsAcrossLanes)
    return 1;
  if (rows * lanes <= kFirstCacheDoubles && lanes <= kLargestTile) return padded(lanes);
  const std::size_t fitting = kFirstCacheDoubles / rows / kUnrolledTile * kUnrolledTile;
  if (fitting >= 2 * kUnrolledTile) return std::min(fitting, kLargestTile);
  const std::size_t outer = kSecondCacheDoubles / rows;
  return outer >= 2 * kUnrolledTile ? 2 * kUnrolledTile : kUnrolledTile;
}

void Machine::locate(std::size_t tile) {
  const Code& code = job_->code;
  check_memory(code.rows * tile + code.scratch, memory_limit_);
  double* registers = registers_.reserve(code.rows * tile);
  double* scratch = scratch_.reserve(code.scratch);
  if (at_.size() < code.places.size()) at_.resize(code.places.size());
  // By `Home`. The places that have no step here are set below, or for each tile.
  const double* const starts[] = {job_->pool.numbers.data(), {}, {}, scratch, {}, {}, registers};
  const std::size_t steps[] = {1, 0, 0, 1, 0, 0, tile};
  for (const double** at = at_.data(); const Place& place : code.places) {
    const auto home = static_cast<std::size_t>(place.home);
    *at++ = starts[home] + place.offset * steps[home];
  }
  for (const std::uint32_t index : code.borrowed) {
    const Place& place = code.places[index];
    at_[index] = place.home == Home::Table ? job_->pool.tables[place.offset].data()
                                           : job_->inputs[place.offset].data;
  }
}

/// Roughly, in nanoseconds.
std::size_t Machine::lane_cost() const {
  return std::max<std::size_t>(job_->code.work / 6, 1) + job_->pool.functions.size() * kCallCost;
}

Outcome Machine::run(const Job& job) {
  job_ = &job;
  const std::size_t lanes = job.log_weight.size();
  const std::size_t tile = std::min(tile_lanes(), padded(lanes));
  const std::size_t workers =
      monitor_ == nullptr ? 1 : workers_for(monitor_->executor, lanes * lane_cost());
  if (workers > 1 && std::ranges::all_of(job.pool.functions, &Function::concurrent)) {
    const std::size_t each = (lanes / workers / kUnrolledTile / 2 + 1) * kUnrolledTile;
    share(workers, std::min(tile, each));
  } else {
    begin(job, tile);
    run_tiles(0, lanes, tile);
  }
  return outcome_;
}

void Machine::begin(const Job& job, std::size_t tile) {
  job_ = &job;
  outcome_ = {};
  locate(tile);
  for (const Instruction& instruction : job.code.prelude) {
    if (!instruction.scalar) {
      within_lane(instruction);
      continue;
    }
    const auto [a, b, c] = instruction.places;
    *result_of(instruction) =
        kOnNumbers[static_cast<std::size_t>(instruction.op)](at_[a], at_[b], at_[c]);
  }
}

void Machine::run_tiles(std::size_t first, std::size_t end, std::size_t tile) {
  Outcome outcome;
  for (first_ = first; first_ < end && (job_->pardoning || !outcome.failed); first_ += tile) {
    count_ = std::min(tile, end - first_);
    width_ = tile == 1 ? 1 : padded(count_);
    run_tile(outcome);
    if (monitor_ != nullptr) monitor_->poll(job_->code.work * width_ / 2 + 100);
  }
  outcome_.merge(outcome);
}

/// A lane's noise and rounding do not depend on its tile, so neither do they on its thread.
void Machine::share(std::size_t workers, std::size_t tile) {
  const Job& job = *job_;
  const std::size_t lanes = job.log_weight.size();
  const std::size_t size = (kPartCost / (tile * lane_cost()) + 1) * tile;
  const std::size_t parts = (lanes + size - 1) / size;
  workers = std::min(
      {workers, parts,
       memory_limit_ / sizeof(double) / (job.code.rows * tile + job.code.scratch + 1) + 1});
  while (helpers_.size() + 1 < workers) helpers_.emplace_back(memory_limit_, nullptr, isa_);
  for (Machine& helper : helpers_) helper.job_ = nullptr;
  job_ = nullptr;
  for_each_part(monitor_->executor, workers, parts, [&](std::size_t part, std::size_t worker) {
    Machine& machine = worker == 0 ? *this : helpers_[worker - 1];
    if (machine.job_ == nullptr) machine.begin(job, tile);
    machine.run_tiles(part * size, std::min(lanes, (part + 1) * size), tile);
  });
  if (job_ == nullptr) outcome_ = {};
  for (const Machine& helper : helpers_) {
    if (helper.job_ != nullptr) outcome_.merge(helper.outcome_);
  }
}

void Machine::run_tile(Outcome& outcome) {
  const Code& code = job_->code;
  for (const std::uint32_t place : code.lane_inputs) {
    at_[place] = job_->inputs[code.places[place].offset].data + first_;
  }
  // A single number is computed in its first output, if that has room for the padding. Later ones
  // are mostly a sink's, whose memory is cold and not aligned.
  for (std::size_t k = code.outputs.size(); k-- > 0;) {
    const Place& place = code.places[code.outputs[k]];
    const Target& to = job_->outputs[k];
    const bool roomy = to.data != nullptr && to.stride > 0 && to.stride % kGroup == 0;
    if (place.home == Home::Register && place.size == 1 && roomy)
      at_[code.outputs[k]] = to.data + first_;
  }
  double* log_weight = job_->log_weight.data() + first_;
  at_[code.weight_in] = log_weight;
  if (count_ < width_) {
    std::fill_n(weights_.data() + width_ - kGroup, kGroup, -kInfinity);
    at_[code.weight_in] = std::copy_n(log_weight, count_, weights_.data()) - count_;
  }
  for (auto next = code.body.begin(); next != code.body.end(); ++next) {
    const Instruction& instruction = *next;
    if (instruction.chained > 0 && width_ > 1) {
      run_chain(instruction);
      next += instruction.chained - 1;
    } else if (instruction.scalar && width_ > 1) {
      scalar_across_lanes(instruction);
    } else if (instruction.kind == Kind::Load) {
      load(instruction);
    } else if (instruction.kind == Kind::Store) {
      store(instruction);
    } else if (width_ == 1) {
      within_lane(instruction);
    } else {
      across_lanes(instruction);
    }
  }
  if (code.weight_out == code.weight_in) return;
  judge(at_[code.weight_in], at_[code.weight_out], outcome);
  if (outcome.failed && !job_->pardoning) return;
  std::copy_n(at_[code.weight_out], count_, log_weight);
  for (std::size_t i = 0; outcome.failed && i < count_; ++i) {
    if (log_weight[i] < kInfinity) continue;
    log_weight[i] = -kInfinity;
    ++outcome.pardoned;
  }
}

void Machine::judge(const double* before, const double* after, Outcome& outcome) const {
  const Fate fate = width_ == 1 ? Fate{true, true} : elementwise_.fate(before, after, width_);
  for (std::size_t i = 0; fate.failed && !outcome.failed && i < count_; ++i) {
    if (!(after[i] < kInfinity)) outcome.failed = first_ + i;
  }
  for (std::size_t i = 0; fate.zeroed && !outcome.zeroed && i < count_; ++i) {
    if (after[i] == -kInfinity && before[i] != -kInfinity) outcome.zeroed = first_ + i;
  }
}

void Machine::load(const Instruction& instruction) {
  const Source& from = job_->inputs[instruction.dims[0]];
  const std::size_t rows = job_->code.places[instruction.result].size;
  double* to = result_of(instruction);
  if (width_ == 1) {
    for (std::size_t row = 0; row < rows; ++row) to[row] = from.at(row, first_);
    return;
  }
  for (std::size_t row = 0; row < rows; ++row, to += width_) {
    const double* column = from.data + row * from.stride;
    if (from.lanes == nullptr) {
      std::copy_n(column + first_, width_, to);
      continue;
    }
    arrays_.permute(to, column, from.lanes + first_, count_);
    std::fill(to + count_, to + width_, to[0]);
  }
}

void Machine::store(const Instruction& instruction) {
  const Target& to = job_->outputs[instruction.dims[0]];
  const Place& place = job_->code.places[instruction.result];
  const double* from = at_[instruction.result];
  if (to.data == nullptr) return;
  if (to.stride == 0) {
    if (first_ == 0) std::copy_n(from, place.size, to.data);
    return;
  }
  if (from == to.data + first_) return;
  // Padding lanes hold ordinary values where there is room, which keeps kernels on their fast path.
  const std::size_t count = std::min(width_, to.stride - first_);
  for (std::size_t row = 0; row < place.size; ++row) {
    double* first = to.data + row * to.stride + first_;
    if (place.shared()) {
      std::fill_n(first, count, from[row]);
    } else if (count == 1) {
      *first = from[row * width_];
    } else {
      std::copy_n(from + row * width_, count, first);
    }
  }
}

Kernel Machine::kernel(const Instruction& instruction) const {
  if (instruction.kind == Kind::Fused) {
    return elementwise_.fused[static_cast<std::size_t>(instruction.fused)];
  }
  const auto op = static_cast<std::size_t>(instruction.op);
  if (is_elementwise(instruction.op)) return elementwise_.plain[op];
  if (is_noise(instruction.op)) return noise_.draw[op - static_cast<std::size_t>(Op::Uniform)];
  switch (instruction.op) {
    case Op::Gather:
      return arrays_.gather;
    case Op::Sum:
      return arrays_.sum;
    case Op::Product:
      return arrays_.product;
    case Op::Max:
      return arrays_.max;
    case Op::Cumsum:
      return arrays_.cumsum;
    case Op::MatMul:
      return arrays_.matmul;
    case Op::Cholesky:
      return arrays_.cholesky;
    case Op::SolveLower:
      return arrays_.solve_lower;
    default:
      fail(Cause::State, op_name(instruction.op), " has no kernel");
  }
}

void Machine::seed(Sweep& sweep, const Instruction& instruction) const {
  sweep.key = job_->noise.key.split(instruction.dims[0]).value;
  sweep.counter = job_->noise.first + first_;
  sweep.row_count = job_->noise.lanes;
  sweep.lane_count = 1;
}

[[gnu::always_inline]] inline void Machine::run_chain(const Instruction& first) {
  const Code& code = job_->code;
  for (const Pass& pass : std::span(code.passes).subspan(first.first_pass, first.pass_count)) {
    chains_.run(&code.links[pass.first_link], at_.data(), width_, pass.flat ? 1 : pass.rows,
                pass.flat ? pass.rows * width_ : width_);
  }
}

[[gnu::always_inline]] inline void Machine::scalar_across_lanes(const Instruction& instruction) {
  Sweep sweep;  // as in `across_lanes`
  sweep.result = result_of(instruction);
  sweep.rows = 1;
  sweep.lanes = width_;
  for (std::size_t k = 0; k < instruction.places.size(); ++k)
    sweep.operands[k] = {at_[instruction.places[k]], 0, instruction.shared[k]};
  elementwise_.plain[static_cast<std::size_t>(instruction.op)](sweep);
}

void Machine::across_lanes(const Instruction& instruction) {
  const Code& code = job_->code;
  const std::span<const std::uint32_t> operands = code.operands_of(instruction);
  const auto operand = [&](std::uint32_t index) -> Operand {
    const Place& place = code.places[index];
    return {at_[index], place.size == 1 ? 0 : place.shared() ? 1 : width_, place.shared()};
  };
  Sweep
      sweep;  // only what the kernel reads is set: clearing the rest costs as much as a small tile
  sweep.result = result_of(instruction);
  sweep.rows = code.places[instruction.result].size;
  sweep.lanes = width_;
  if (instruction.op == Op::Call) return call(instruction, width_);
  if (instruction.op == Op::Concat) {
    for (const std::uint32_t piece : operands) {
      sweep.rows = code.places[piece].size;
      sweep.operands[0] = operand(piece);
      elementwise_.fused[0](sweep);
      sweep.result += sweep.rows * width_;
    }
    return;
  }
  bool flat = sweep.rows > 1;  // whether the rows can be run as one
  for (std::size_t k = 0; k < operands.size(); ++k) {
    sweep.operands[k] = operand(operands[k]);
    flat &= sweep.operands[k].shared == (sweep.operands[k].row_step == 0);
  }
  if (instruction.stretch_count > 0) {
    const Kernel run = kernel(instruction);
    for (const Stretch& stretch : code.stretches_of(instruction)) {
      for (std::size_t k = 0; k < operands.size(); ++k)
        sweep.operands[k].data = at_[operands[k]] + stretch.from[k] * sweep.operands[k].row_step;
      sweep.rows = flat ? 1 : stretch.rows;
      sweep.lanes = flat ? stretch.rows * width_ : width_;
      run(sweep);
      sweep.result += stretch.rows * width_;
    }
    return;
  }
  if (is_noise(instruction.op)) {
    seed(sweep, instruction);
  } else if (!is_pointwise(instruction)) {
    std::ranges::copy(instruction.dims, sweep.dims);
    if (instruction.op == Op::Gather) sweep.dims[0] = code.places[operands[0]].size;
  } else if (flat) {
    sweep.lanes *= std::exchange(sweep.rows, 1);
  }
  kernel(instruction)(sweep);
}

void Machine::within_lane(const Instruction& instruction) {
  if (instruction.op == Op::Call) return call(instruction, 1);
  const Code& code = job_->code;
  const std::span<double> result(result_of(instruction), code.places[instruction.result].size);
  spans_.clear();
  for (const std::uint32_t index : code.operands_of(instruction)) {
    spans_.emplace_back(at_[index], code.places[index].size);
  }
  if (instruction.op == Op::Sum && result.size() == 1) {
    result[0] = arrays_.total(spans_[0].data(), spans_[0].size());
    return;
  }
  const bool tiny =
      result.size() == 1 && instruction.kind == Kind::Plain && !is_noise(instruction.op);
  if (tiny || !is_pointwise(instruction)) {
    return evaluate(instruction.op, instruction.dims, spans_, result);
  }
  if (instruction.stretch_count == 0) return along_elements(instruction, result);
  const std::span<const std::uint32_t> operands = code.operands_of(instruction);
  for (std::size_t row = 0; const Stretch& stretch : code.stretches_of(instruction)) {
    for (std::size_t k = 0; k < operands.size(); ++k) {
      if (code.places[operands[k]].size > 1)
        spans_[k] = {at_[operands[k]] + stretch.from[k], stretch.rows};
    }
    along_elements(instruction, result.subspan(row, stretch.rows));
    row += stretch.rows;
  }
}

/// The elements of `spans_` stand in for lanes; those left over run from padded copies.
void Machine::along_elements(const Instruction& instruction, std::span<double> result) {
  const std::size_t whole = result.size() / kGroup * kGroup, rest = result.size() - whole;
  Sweep sweep{result.data(), 1, whole};
  if (is_noise(instruction.op)) {
    seed(sweep, instruction);
    sweep.lane_count = sweep.row_count;
  }
  double tails[4][kGroup];
  for (std::size_t k = 0; k < spans_.size(); ++k) {
    const bool single = spans_[k].size() == 1;
    sweep.operands[k] = {spans_[k].data(), 0, single};
    for (std::size_t i = 0; i < kGroup && rest > 0; ++i) {
      tails[k][i] = spans_[k][single ? 0 : whole + (i < rest ? i : 0)];
    }
  }
  if (whole > 0) kernel(instruction)(sweep);
  if (rest == 0) return;
  for (std::size_t k = 0; k < spans_.size(); ++k) sweep.operands[k] = {tails[k], 0, false};
  sweep.result = tails[3];
  sweep.lanes = kGroup;
  sweep.counter += whole * sweep.lane_count;
  kernel(instruction)(sweep);
  std::copy_n(tails[3], rest, &result[whole]);
}

/// Lane by lane, and only in lanes that have weight: the others may hold anything.
void Machine::call(const Instruction& instruction, std::size_t width) {
  const Code& code = job_->code;
  const auto operands = code.operands_of(instruction).first(instruction.operand_count - 1);
  const double* log_weight = at_[code.operands_of(instruction).back()];
  const std::size_t size = code.places[instruction.result].size;
  std::size_t elements = size;
  for (const std::uint32_t index : operands) elements += code.places[index].size;
  const std::span<double> value(lane_.reserve(elements), size);
  double* result = result_of(instruction);
  calling_.clear();
  for (std::uint32_t lane = 0; lane < width; ++lane) {
    if (std::isfinite(log_weight[lane])) calling_.push_back(lane);
  }
  if (calling_.size() < width) std::fill_n(result, size * width, kNaN);
  const TileSolver* solver = job_->pool.solvers[instruction.dims[0]].get();
  if (solver != nullptr && width > 1) solve(*solver, instruction);

  spans_.clear();
  for (double* copy = value.data() + size; const std::uint32_t index : operands) {
    const Place& place = code.places[index];
    spans_.emplace_back(place.shared() ? at_[index] : copy, place.size);
    copy += place.size;
  }
  for (const std::uint32_t lane : calling_) {
    for (double* copy = value.data() + size; const std::uint32_t index : operands) {
      const Place& place = code.places[index];
      for (std::size_t e = 0; e < place.size && !place.shared(); ++e) {
        copy[e] = at_[index][e * width + lane];
      }
      copy += place.size;
    }
    job_->pool.functions[instruction.dims[0]]->evaluate(spans_, value);
    if (monitor_ != nullptr) monitor_->poll(2000);
    for (std::size_t e = 0; e < size; ++e) result[e * width + lane] = value[e];
  }
}

void Machine::solve(const TileSolver& solver, const Instruction& instruction) {
  const Code& code = job_->code;
  std::vector<Source> operands;
  for (const std::uint32_t index :
       code.operands_of(instruction).first(instruction.operand_count - 1))
    operands.push_back({at_[index], code.places[index].shared() ? 0 : width_});
  if (!inner_) inner_ = std::make_unique<Machine>(memory_limit_, nullptr, isa_);
  solver.solve(operands, {result_of(instruction), width_}, calling_, *inner_, monitor_);
}

}  // namespace worldfork::lanes
