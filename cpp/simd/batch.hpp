// The vector types of a *.simd.cpp file. Each build has a namespace of its own, so what is defined
// in it is never merged with another build's. Mark each kernel `WORLDFORK_KERNEL`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <xsimd/xsimd.hpp>

/// Inlines everything that a function calls, so that no shared inline function is left out of line.
#define WORLDFORK_KERNEL [[gnu::flatten]]
#define WORLDFORK_INLINE [[gnu::always_inline]] inline

namespace worldfork::WORLDFORK_ISA {

using Batch = xsimd::batch<double>;
using Mask = xsimd::batch_bool<double>;
inline constexpr std::size_t kWidth = Batch::size;
/// Unsigned words, one for each element of a `Batch`, with the built-in operators.
using Words [[gnu::vector_size(8 * kWidth)]] = std::uint64_t;

WORLDFORK_INLINE Batch load(const double* from) { return Batch::load_unaligned(from); }
WORLDFORK_INLINE void store(double* to, Batch x) { x.store_unaligned(to); }

/// The first `count` elements, 0 < `count` <= `kWidth`; the others repeat the first.
WORLDFORK_INLINE Batch load_first(const double* from, std::size_t count) {
#ifdef __AVX512F__
  return _mm512_mask_loadu_pd(_mm512_set1_pd(*from), (1U << count) - 1, from);
#else
  double elements[kWidth];
  for (std::size_t i = 0; i < kWidth; ++i) elements[i] = from[i < count ? i : 0];
  return load(elements);
#endif
}

WORLDFORK_INLINE void store_first(double* to, Batch x, std::size_t count) {
#ifdef __AVX512F__
  _mm512_mask_storeu_pd(to, (1U << count) - 1, x);
#else
  for (std::size_t i = 0; i < kWidth; ++i) {
    if (i < count) to[i] = x.data[i];
  }
#endif
}

WORLDFORK_INLINE Words bits_of(Batch x) { return reinterpret_cast<Words>(x.data); }
WORLDFORK_INLINE Batch from_bits(Words bits) {
  return reinterpret_cast<Batch::register_type>(bits);
}

/// 0, 1, 2 and so on.
WORLDFORK_INLINE Words positions() {
  Words result{};
  for (std::size_t i = 0; i < kWidth; ++i) result[i] = i;
  return result;
}

WORLDFORK_INLINE double total(Batch x) {
  for (std::size_t half = kWidth / 2; half > 0; half /= 2) {
    for (std::size_t i = 0; i < half; ++i) x.data[i] += x.data[i + half];
  }
  return x.data[0];
}

/// a b + c, rounded once where the processor can.
WORLDFORK_INLINE Batch multiply_add(Batch a, Batch b, Batch c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_pd(a, b, c);
#elif defined(__FMA__)
  return _mm256_fmadd_pd(a, b, c);
#else
  return a * b + c;
#endif
}

/// The polynomial with these coefficients, the constant one first.
template <class... Rest>
WORLDFORK_INLINE Batch polynomial(Batch x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Batch(first);
  } else {
    return multiply_add(polynomial(x, rest...), x, Batch(first));
  }
}

/// 1 where `mask` holds and 0 elsewhere.
WORLDFORK_INLINE Batch indicator(Mask mask) { return xsimd::select(mask, Batch(1.), Batch(0.)); }
/// Unlike `x != 0` in some versions of xsimd, this holds at NaN.
WORLDFORK_INLINE Mask nonzero(Batch x) { return ~(x == Batch(0.)); }
// NOLINTNEXTLINE(misc-redundant-expression)
WORLDFORK_INLINE Mask is_nan(Batch x) { return ~(x == x); }

/// `function` of each element in turn.
template <class Function, class... Batches>
WORLDFORK_INLINE Batch each(Function function, Batches... x) {
  double result[kWidth];
#pragma GCC unroll 1
  for (std::size_t i = 0; i < kWidth; ++i) result[i] = function(x.data[i]...);
  return load(result);
}

}  // namespace worldfork::WORLDFORK_ISA
