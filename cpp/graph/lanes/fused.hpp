// The operations of `lanes::Fused` on batches, for the *.simd.cpp files.
#pragma once

#include "simd/math.hpp"

namespace worldfork::WORLDFORK_ISA {

WORLDFORK_INLINE Batch copy(Batch a) { return a; }
WORLDFORK_INLINE Batch multiply_subtract(Batch a, Batch b, Batch c) {
  return multiply_add(a, b, -c.data);
}
WORLDFORK_INLINE Batch subtract_product(Batch a, Batch b, Batch c) {
  return multiply_add(-a.data, b, c);
}
WORLDFORK_INLINE Batch square_add(Batch a, Batch b, Batch c) { return multiply_add(a * a, b, c); }
WORLDFORK_INLINE Batch square_subtract(Batch a, Batch b, Batch c) {
  return multiply_subtract(a * a, b, c);
}

WORLDFORK_INLINE Mask is_dead(Batch log_weight) { return log_weight == Batch(-kInfinity); }
WORLDFORK_INLINE Batch tally(Batch sum, Batch term, Batch log_weight) {
  return xsimd::select(is_dead(log_weight), sum, sum + term);
}
WORLDFORK_INLINE Batch weigh(Batch log_weight, Batch term) {
  return tally(log_weight, term, log_weight);
}

WORLDFORK_INLINE Batch required(Batch log_weight, Mask holds) {
  return xsimd::select(is_dead(log_weight) | holds, log_weight, Batch(kNaN));
}
WORLDFORK_INLINE Batch require(Batch a, Batch b) { return required(a, nonzero(b)); }
WORLDFORK_INLINE Batch require_less(Batch a, Batch b, Batch c) { return required(a, b < c); }
WORLDFORK_INLINE Batch require_at_most(Batch a, Batch b, Batch c) { return required(a, b <= c); }
WORLDFORK_INLINE Batch require_smaller(Batch a, Batch b, Batch c) {
  return required(a, abs(b) < c);
}

}  // namespace worldfork::WORLDFORK_ISA
