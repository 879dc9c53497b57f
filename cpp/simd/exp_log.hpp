// exp and log on batches, within 2 units in the last place over all doubles. They are the inner
// loop of most models; xsimd's exp divides, and flushes denormal results to zero.
#pragma once

#include "simd/batch.hpp"
#include "worldfork/expr/scalar.hpp"

namespace worldfork::WORLDFORK_ISA {

/// log 2 in two parts; the first times any exponent is exact.
inline constexpr double kLog2High = 0x1.62e42fee00000p-1, kLog2Low = 0x1.a39ef35793c76p-33;
/// Adding this rounds a small number to an integer, which the low bits of the sum then hold.
inline constexpr double kRounder = 0x1.8p52;

#ifdef __AVX512F__
/// x = (k + j/16) log 2 + r, with 2^(j/16) from a table in two registers (Tang 1989).
WORLDFORK_INLINE Batch exp(Batch x) {
  const __m512d low =
      _mm512_setr_pd(1.0, 1.0442737824274138, 1.0905077326652577, 1.1387886347566916,
                     1.189207115002721, 1.241857812073484, 1.2968395546510096, 1.3542555469368927);
  const __m512d high =
      _mm512_setr_pd(1.4142135623730951, 1.4768261459394993, 1.5422108254079407, 1.6104903319492543,
                     1.681792830507429, 1.7562521603732995, 1.8340080864093424, 1.9152065613971474);
  x = _mm512_maskz_min_pd(0xff, Batch(710.), _mm512_maskz_max_pd(0xff, Batch(-746.), x));
  const Batch rounded = multiply_add(x, Batch(0x1.71547652b82fep0), Batch(kRounder / 16));
  const Batch k = rounded - Batch(kRounder / 16);
  const Batch r = multiply_add(k, Batch(-kLog2Low), multiply_add(k, Batch(-kLog2High), x));
  const Batch power = _mm512_permutex2var_pd(low, _mm512_castpd_si512(rounded), high);
  const Batch series = polynomial(r, 1., 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040);
  return _mm512_maskz_scalef_pd(0xff, multiply_add(power * r, series, power), k);
}
#else
/// exp y times 2^(`bias` - 1023): y = k log 2 + r, with a Chebyshev fit of (exp r - 1 - r) / r².
WORLDFORK_INLINE Batch scaled_exp(Batch y, std::uint64_t bias) {
  const Batch rounded = multiply_add(y, Batch(0x1.71547652b82fep0), Batch(kRounder));
  const Batch k = rounded - Batch(kRounder);
  const Batch r = multiply_add(k, Batch(-kLog2Low), multiply_add(k, Batch(-kLog2High), y));
  const Batch square = r * r;
  const Batch even =
      polynomial(square, 0.5000000000000001, 0.041666666666624136, 0.001388888891720967,
                 2.4801521302241082e-05, 2.7620085455018414e-07);
  const Batch odd =
      polynomial(square, 0.16666666666666669, 0.008333333333330063, 0.00019841269863050506,
                 2.7557268464831627e-06, 2.510038319586702e-08);
  return (multiply_add(square, multiply_add(odd, r, even), r) + Batch(1.)) *
         from_bits((bits_of(rounded) + bias) << 52);
}

WORLDFORK_INLINE Batch exp(Batch x) {
  if (xsimd::all(xsimd::abs(x) < Batch(708.))) [[likely]] {
    return scaled_exp(x, 1023);
  }
  const Mask negative = x < Batch(0.);
  x = xsimd::select(x < Batch(-746.), Batch(-746.), xsimd::select(x > Batch(710.), Batch(710.), x));
  return xsimd::select(negative, scaled_exp(x, 1023 + 64) * Batch(0x1p-64),
                       scaled_exp(x, 1023 - 64) * Batch(0x1p64));
}
#endif

/// Of a positive, finite number that is not denormal: x = 2^k m, and log m = 2 atanh s for
/// s = (m - 1) / (m + 1), with a Chebyshev fit in s².
WORLDFORK_INLINE Batch log_ordinary(Batch x, Batch exponent_offset = Batch(0.)) {
  constexpr std::uint64_t kRootHalf = 0x3fe6a09e667f3bcd, kOne = 0x3ff0000000000000;
  const Words shifted = bits_of(x) + (kOne - kRootHalf);
  const Batch k = from_bits((shifted >> 52) | bits_of(Batch(0x1p52))) -
                  (Batch(0x1p52 + 1023) + exponent_offset);
  const Batch f = from_bits((shifted & 0xfffffffffffff) + kRootHalf) - Batch(1.);
  const Batch s = f / (f + Batch(2.)), square = s * s;
  const Batch rest =
      multiply_add(square,
                   polynomial(square, 0.666666666666667, 0.3999999999989945, 0.28571428626001427,
                              0.22222211130560726, 0.18182889433757515, 0.15331711346672997,
                              0.14616576421644387),
                   -f);
  return multiply_add(k, Batch(kLog2High), multiply_add(s, rest, k * Batch(kLog2Low)) + f);
}

WORLDFORK_INLINE Batch log(Batch x) {
  const Mask small = x < Batch(0x1p-1022), finite = x < Batch(kInfinity);
  if (xsimd::all(finite & ~small)) [[likely]] {
    return log_ordinary(x);
  }
  const Batch y = log_ordinary(xsimd::select(small, x * Batch(0x1p64), x), indicator(small) * 64.);
  const Batch edge = xsimd::select(x == Batch(0.), Batch(-kInfinity), Batch(kNaN));
  return xsimd::select(x > Batch(0.), xsimd::select(finite, y, x), edge);
}

/// log(1 + x), corrected for the rounding of the sum.
WORLDFORK_INLINE Batch log1p(Batch x) {
  const Batch sum = x + Batch(1.), y = log(sum);
  const Mask inside = (sum > Batch(0.)) & (sum < Batch(kInfinity));
  return xsimd::select(inside, y + (x - (sum - Batch(1.))) / sum, y);
}

}  // namespace worldfork::WORLDFORK_ISA
