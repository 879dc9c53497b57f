#include "graph/routine/lanes.hpp"
#include "simd/math.hpp"

namespace worldfork::WORLDFORK_ISA {
namespace {

using namespace routine;

Batch multiply_subtract(Batch a, Batch b, Batch c) { return multiply_add(a, b, negate(c)); }
Batch subtract_product(Batch a, Batch b, Batch c) { return multiply_add(negate(a), b, c); }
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

#define WORLDFORK_MAP(function, ...)                                             \
  map<decltype([](Batch a, [[maybe_unused]] Batch b, [[maybe_unused]] Batch c) { \
    return function(__VA_ARGS__);                                                \
  })>
#define WORLDFORK_UNARY(Name, function, result) WORLDFORK_MAP(function, a),
#define WORLDFORK_BINARY(Name, function, result) WORLDFORK_MAP(function, a, b),
#define WORLDFORK_TERNARY(Name, function, result) WORLDFORK_MAP(function, a, b, c),

Kernel find(Form form, Op op) {
  static constexpr Kernel kByOp[] = {WORLDFORK_UNARY_OPS(WORLDFORK_UNARY) WORLDFORK_BINARY_OPS(
      WORLDFORK_BINARY) WORLDFORK_TERNARY_OPS(WORLDFORK_TERNARY)};
  switch (form) {
    case Form::Elementwise:
      return kByOp[static_cast<std::size_t>(op)];
    case Form::MultiplyAdd:
      return WORLDFORK_MAP(multiply_add, a, b, c);
    case Form::MultiplySubtract:
      return WORLDFORK_MAP(multiply_subtract, a, b, c);
    case Form::SubtractProduct:
      return WORLDFORK_MAP(subtract_product, a, b, c);
    case Form::Weigh:
      return WORLDFORK_MAP(weigh, a, b);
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
