#include "graph/routine/lanes.hpp"
#include "simd/math.hpp"

namespace worldfork::WORLDFORK_ISA {
namespace {

using namespace routine;

Batch multiply_subtract(Batch a, Batch b, Batch c) { return multiply_add(a, b, negate(c)); }
Batch subtract_product(Batch a, Batch b, Batch c) { return multiply_add(negate(a), b, c); }
Batch tanh_slope(Batch a, Batch b, Batch c) { return a * subtract_product(b, b, c); }
Batch weigh(Batch a, Batch b) { return where(a, a * b, Batch(0.)); }

template <class Function>
WORLDFORK_KERNEL void map(const Instruction& instruction, double* memory, std::size_t begin,
                          std::size_t end) {
  const Cursor out(memory, instruction.out), a(memory, instruction.a), b(memory, instruction.b),
      c(memory, instruction.c);
  std::size_t i = begin;
  do {
    store(out.at(i), Function{}(a[i], b[i], c[i]));
    i += kWidth;
  } while (i < end);
}

/// Bit k of `Singles` says that operand k is a single element, which then stays in registers.
template <class Function, unsigned Singles>
WORLDFORK_KERNEL void stream(const Instruction& instruction, double* memory, std::size_t begin,
                             std::size_t end) {
  constexpr std::size_t kParts = kBlock / kWidth;
  double* const out = Cursor(memory, instruction.out).at(begin);
  const double* const from[] = {Cursor(memory, instruction.a).at(begin),
                                Cursor(memory, instruction.b).at(begin),
                                Cursor(memory, instruction.c).at(begin)};
  Batch held[3][kParts];
  unrolled<3 * kParts>([&](std::size_t s) {
    held[s / kParts][s % kParts] = load(from[s / kParts] + s % kParts * kWidth);
  });
#pragma GCC unroll 2
  for (std::size_t i = 0; i < end - begin; i += kBlock) {
    unrolled<kParts>([&](std::size_t s) {
      const auto operand = [&](std::size_t k) {
        return (Singles >> k & 1U) != 0 ? held[k][s] : load(from[k] + i + s * kWidth);
      };
      store(out + i + s * kWidth, Function{}(operand(0), operand(1), operand(2)));
    });
  }
}

/// Arithmetic is so cheap that, on a long array, finding each operand would be half of its work.
template <class Function, std::size_t Operands>
Kernel arithmetic(const Instruction& instruction) {
  if (instruction.length <= 4 * kBlock) return map<Function>;
  const auto bit = [](Place place, unsigned k) {
    return k < Operands && place.mask < kBlock ? 1U << k : 0;
  };
  return [&]<unsigned... Singles>(std::integer_sequence<unsigned, Singles...>) {
    static constexpr Kernel kStreams[] = {stream<Function, Singles>...};
    return kStreams[bit(instruction.a, 0) | bit(instruction.b, 1) | bit(instruction.c, 2)];
  }(std::make_integer_sequence<unsigned, 1U << Operands>());
}

WORLDFORK_KERNEL void add_up(const Instruction& instruction, double* memory, std::size_t,
                             std::size_t) {
  const Addend* const first = instruction.details->addends;
  const Addend* const last = first + instruction.details->count;
  for (double* at = memory; at < memory + kBlock; at += kWidth) {
    Batch sum(-0.);
    for (const Addend* addend = first; addend != last; ++addend) {
      const Batch sign(addend->sign);
      sum = multiply_add(load(at + addend->a),
                         addend->is_product ? sign * load(at + addend->b) : sign, sum);
    }
    store(at + instruction.out.offset, sum);
  }
}

#define WORLDFORK_FUNCTION(function, ...)                                    \
  decltype([](Batch a, [[maybe_unused]] Batch b, [[maybe_unused]] Batch c) { \
    return function(__VA_ARGS__);                                            \
  })
#define WORLDFORK_MAP(...) map<WORLDFORK_FUNCTION(__VA_ARGS__)>
#define WORLDFORK_UNARY(Name, function, result) WORLDFORK_MAP(function, a),
#define WORLDFORK_BINARY(Name, function, result) WORLDFORK_MAP(function, a, b),
#define WORLDFORK_TERNARY(Name, function, result) WORLDFORK_MAP(function, a, b, c),

Kernel find(Form form, Op op, const Instruction& instruction) {
  static constexpr Kernel kByOp[] = {WORLDFORK_UNARY_OPS(WORLDFORK_UNARY) WORLDFORK_BINARY_OPS(
      WORLDFORK_BINARY) WORLDFORK_TERNARY_OPS(WORLDFORK_TERNARY)};
  switch (form) {
    case Form::Elementwise:
      if (op == Op::Add) return arithmetic<WORLDFORK_FUNCTION(add, a, b), 2>(instruction);
      if (op == Op::Subtract) return arithmetic<WORLDFORK_FUNCTION(subtract, a, b), 2>(instruction);
      if (op == Op::Multiply) return arithmetic<WORLDFORK_FUNCTION(multiply, a, b), 2>(instruction);
      return kByOp[static_cast<std::size_t>(op)];
    case Form::MultiplyAdd:
      return arithmetic<WORLDFORK_FUNCTION(multiply_add, a, b, c), 3>(instruction);
    case Form::MultiplySubtract:
      return arithmetic<WORLDFORK_FUNCTION(multiply_subtract, a, b, c), 3>(instruction);
    case Form::SubtractProduct:
      return arithmetic<WORLDFORK_FUNCTION(subtract_product, a, b, c), 3>(instruction);
    case Form::Weigh:
      return arithmetic<WORLDFORK_FUNCTION(weigh, a, b), 2>(instruction);
    case Form::TanhSlope:
      return arithmetic<WORLDFORK_FUNCTION(tanh_slope, a, b, c), 3>(instruction);
    case Form::Addends:
      return add_up;
    default:
      return nullptr;
  }
}

}  // namespace

const routine::ElementwiseKernels& routine_elementwise() {
  static constexpr routine::ElementwiseKernels kKernels{find};
  return kKernels;
}

}  // namespace worldfork::WORLDFORK_ISA
