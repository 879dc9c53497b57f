#include "graph/lanes/fused.hpp"
#include "graph/lanes/sweep.hpp"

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

WORLDFORK_KERNEL lanes::Fate fate(const double* before, const double* after, std::size_t count) {
  Batch probe(0.);  // a sum is finite only if its terms are
  std::size_t done = 0;
  for (; done + 4 * kWidth <= count; done += 4 * kWidth) {
    const double* x = after + done;
    probe += (load(x) + load(x + kWidth)) + (load(x + 2 * kWidth) + load(x + 3 * kWidth));
  }
  for (; done < count; done += kWidth) probe += load(after + done);
  if (xsimd::all(abs(probe) < Batch(kInfinity))) return {false, false};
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
#define WORLDFORK_FUSED(Name, function, arity) \
  kernel_of<arity>([](auto... x) { return function(x...); }),

constexpr lanes::ElementwiseKernels kKernels{
    {WORLDFORK_UNARY_OPS(WORLDFORK_UNARY) WORLDFORK_BINARY_OPS(WORLDFORK_BINARY)
         WORLDFORK_TERNARY_OPS(WORLDFORK_TERNARY)},
    {WORLDFORK_FUSED_OPS(WORLDFORK_FUSED)},
    fate};

}  // namespace

const lanes::ElementwiseKernels& lane_elementwise_kernels() { return kKernels; }

}  // namespace worldfork::WORLDFORK_ISA
