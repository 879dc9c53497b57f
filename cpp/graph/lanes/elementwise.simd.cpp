#include "graph/lanes/sweep.hpp"
#include "simd/math.hpp"

namespace worldfork::WORLDFORK_ISA {
namespace {

template <std::size_t kArity, class Function>
WORLDFORK_KERNEL void kernel(const lanes::Sweep& sweep) {
  sweep_rows(sweep, std::make_index_sequence<kArity>(), Function(), [](std::size_t) {});
}

template <std::size_t kArity, class Function>
constexpr lanes::Kernel kernel_of(Function /*function*/) {
  return kernel<kArity, Function>;
}

WORLDFORK_INLINE Mask is_dead(Batch log_weight) { return log_weight == Batch(-kInfinity); }
WORLDFORK_INLINE Batch required(Batch log_weight, Mask holds) {
  return xsimd::select(is_dead(log_weight) | holds, log_weight, Batch(kNaN));
}

WORLDFORK_KERNEL lanes::Fate fate(const double* before, const double* after, std::size_t count) {
  Batch probe(0.);
  for (std::size_t i = 0; i < count; i += kWidth) {
    const Batch x = load(after + i);
    probe = from_bits(bits_of(probe) | bits_of(x - x));  // NOLINT(misc-redundant-expression)
  }
  if (!xsimd::any(is_nan(probe))) return {false, false};
  Mask failed(false), zeroed(false);
  for (std::size_t i = 0; i < count; i += kWidth) {
    const Batch x = load(after + i);
    failed = failed | ~(x < Batch(kInfinity));
    zeroed = zeroed | (is_dead(x) & ~is_dead(load(before + i)));
  }
  return {xsimd::any(failed), xsimd::any(zeroed)};
}

#define WORLDFORK_UNARY(Name, function, result) kernel_of<1>([](Batch x) { return function(x); }),
#define WORLDFORK_BINARY(Name, function, result) \
  kernel_of<2>([](Batch a, Batch b) { return function(a, b); }),
#define WORLDFORK_TERNARY(Name, function, result) \
  kernel_of<3>([](Batch a, Batch b, Batch c) { return function(a, b, c); }),

constexpr lanes::ElementwiseKernels kKernels{
    {WORLDFORK_UNARY_OPS(WORLDFORK_UNARY) WORLDFORK_BINARY_OPS(WORLDFORK_BINARY)
         WORLDFORK_TERNARY_OPS(WORLDFORK_TERNARY)},
    {
        kernel_of<1>([](Batch a) { return a; }),
        kernel_of<3>([](Batch a, Batch b, Batch c) { return multiply_add(a, b, c); }),
        kernel_of<3>([](Batch a, Batch b, Batch c) { return multiply_add(a, b, negate(c)); }),
        kernel_of<3>([](Batch a, Batch b, Batch c) { return multiply_add(negate(a), b, c); }),
        kernel_of<3>([](Batch a, Batch b, Batch c) { return multiply_add(a * a, b, c); }),
        kernel_of<3>([](Batch a, Batch b, Batch c) { return multiply_add(a * a, b, negate(c)); }),
        kernel_of<2>([](Batch a, Batch b) { return xsimd::select(is_dead(a), a, a + b); }),
        kernel_of<2>([](Batch a, Batch b) { return required(a, nonzero(b)); }),
        kernel_of<3>([](Batch a, Batch b, Batch c) { return required(a, b < c); }),
        kernel_of<3>([](Batch a, Batch b, Batch c) { return required(a, b <= c); }),
        kernel_of<3>([](Batch a, Batch b, Batch c) { return required(a, abs(b) < c); }),
        kernel_of<3>([](Batch a, Batch b, Batch c) { return xsimd::select(is_dead(c), a, a + b); }),
    },
    fate};

}  // namespace

const lanes::ElementwiseKernels& lane_elementwise_kernels() { return kKernels; }

}  // namespace worldfork::WORLDFORK_ISA
