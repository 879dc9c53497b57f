// Each elementwise operation of expr/op.hpp on batches, under the same name and with the meaning
// that expr/scalar.hpp gives it. Truth values are 0 and 1. An element's result never depends on its
// neighbours.
#pragma once

#include "simd/batch.hpp"
#include "simd/exp_log.hpp"
#include "worldfork/expr/scalar.hpp"

namespace worldfork::WORLDFORK_ISA {

WORLDFORK_INLINE Batch negate(Batch x) { return from_bits(bits_of(x) ^ (1ULL << 63)); }
WORLDFORK_INLINE Batch abs(Batch x) { return from_bits(bits_of(x) & ~(1ULL << 63)); }
WORLDFORK_INLINE Batch sign(Batch x) {
  return xsimd::select(x > Batch(0.), Batch(1.), xsimd::select(x < Batch(0.), Batch(-1.), x));
}
WORLDFORK_INLINE Batch sqrt(Batch x) { return xsimd::sqrt(x); }
WORLDFORK_INLINE Batch logical_not(Batch x) { return indicator(x == Batch(0.)); }

WORLDFORK_INLINE Batch add(Batch a, Batch b) { return a + b; }
WORLDFORK_INLINE Batch subtract(Batch a, Batch b) { return a - b; }
WORLDFORK_INLINE Batch multiply(Batch a, Batch b) { return a * b; }
WORLDFORK_INLINE Batch divide(Batch a, Batch b) { return a / b; }
WORLDFORK_INLINE Batch minimum(Batch a, Batch b) {
  return xsimd::select((a < b) | is_nan(a), a, b);
}
WORLDFORK_INLINE Batch maximum(Batch a, Batch b) {
  return xsimd::select((a > b) | is_nan(a), a, b);
}
WORLDFORK_INLINE Batch less(Batch a, Batch b) { return indicator(a < b); }
WORLDFORK_INLINE Batch less_equal(Batch a, Batch b) { return indicator(a <= b); }
WORLDFORK_INLINE Batch equal(Batch a, Batch b) { return indicator(a == b); }
WORLDFORK_INLINE Batch not_equal(Batch a, Batch b) { return indicator(~(a == b)); }
WORLDFORK_INLINE Batch logical_and(Batch a, Batch b) { return indicator(nonzero(a) & nonzero(b)); }
WORLDFORK_INLINE Batch logical_or(Batch a, Batch b) { return indicator(nonzero(a) | nonzero(b)); }
WORLDFORK_INLINE Batch where(Batch condition, Batch a, Batch b) {
  return xsimd::select(condition == Batch(0.), b, a);
}

#define WORLDFORK_BY_ELEMENT(function)                               \
  WORLDFORK_INLINE Batch function(Batch x) {                         \
    return each([](double y) { return worldfork::function(y); }, x); \
  }
#define WORLDFORK_BY_ELEMENTS(function)                                              \
  WORLDFORK_INLINE Batch function(Batch a, Batch b) {                                \
    return each([](double x, double y) { return worldfork::function(x, y); }, a, b); \
  }

#ifdef __AVX2__
WORLDFORK_INLINE Batch floor(Batch x) { return xsimd::floor(x); }
WORLDFORK_INLINE Batch ceil(Batch x) { return xsimd::ceil(x); }
WORLDFORK_INLINE Batch rint(Batch x) { return xsimd::nearbyint(x); }
WORLDFORK_INLINE Batch trunc(Batch x) { return xsimd::trunc(x); }
#else
WORLDFORK_BY_ELEMENT(floor)
WORLDFORK_BY_ELEMENT(ceil)
WORLDFORK_BY_ELEMENT(rint)
WORLDFORK_BY_ELEMENT(trunc)
#endif

WORLDFORK_BY_ELEMENT(cbrt)
WORLDFORK_BY_ELEMENT(acosh)
WORLDFORK_BY_ELEMENTS(mod)
WORLDFORK_BY_ELEMENTS(floor_divide)
#undef WORLDFORK_BY_ELEMENT
#undef WORLDFORK_BY_ELEMENTS

/// `fast` where `ordinary` holds, and the scalar function `plain` of `x` elsewhere.
template <class Plain, class... Batches>
WORLDFORK_INLINE Batch patched(Mask ordinary, Batch fast, Plain plain, Batches... x) {
  if (xsimd::all(ordinary)) [[likely]] {
    return fast;
  }
  const auto choose = [plain](double keep, double result, auto... operands) {
    return keep != 0 ? result : plain(operands...);
  };
  return each(choose, indicator(ordinary), fast, x...);
}

/// sin r for |r| <= π/2.
WORLDFORK_INLINE Batch sin_reduced(Batch r) {
  const Batch square = r * r;
  return multiply_add(
      r * square,
      polynomial(square, -0.16666666666666666, 0.008333333333333316, -0.00019841269841254971,
                 2.7557319219162273e-06, -2.5052107616873647e-08, 1.6058977304519656e-10,
                 -7.643970043159376e-13, 2.731441604451164e-15),
      r);
}

/// sin(x + `turn` π) for |x| < 10⁶, by subtracting a multiple of π in three parts.
WORLDFORK_INLINE Batch shifted_sin(Batch x, double turn) {
  const Batch rounded = multiply_add(x, Batch(0.3183098861837907), Batch(turn)) + Batch(kRounder);
  const Batch k = rounded - Batch(kRounder) - Batch(turn);
  Batch r = multiply_add(k, Batch(-0x1.921fb544p1), x);
  r = multiply_add(k, Batch(-0x1.0b4611a6p-33), r);
  r = multiply_add(k, Batch(-0x1.3198a2e037073p-68), r);
  return from_bits(bits_of(sin_reduced(r)) ^ (bits_of(rounded) << 63));
}

WORLDFORK_INLINE Batch sin(Batch x) {
  return patched(abs(x) < Batch(1e6), shifted_sin(x, 0), [](double y) { return std::sin(y); }, x);
}
WORLDFORK_INLINE Batch cos(Batch x) {
  return patched(abs(x) < Batch(1e6), shifted_sin(x, 0.5), [](double y) { return std::cos(y); }, x);
}
WORLDFORK_INLINE Batch atan(Batch x) { return xsimd::select(is_nan(x), x, xsimd::atan(x)); }
WORLDFORK_INLINE Batch tan(Batch x) {
  return patched(
      abs(x) < Batch(1e6), shifted_sin(x, 0) / shifted_sin(x, 0.5),
      [](double y) { return std::tan(y); }, x);
}
WORLDFORK_INLINE Batch asin(Batch x) { return atan(x / sqrt((Batch(1.) - x) * (Batch(1.) + x))); }
WORLDFORK_INLINE Batch acos(Batch x) {
  return Batch(2.) * atan(sqrt((Batch(1.) - x) / (Batch(1.) + x)));
}
WORLDFORK_INLINE Batch atan2(Batch y, Batch x) {
  const Batch ratio = y / x, half_turn = xsimd::select(y < Batch(0.), Batch(-M_PI), Batch(M_PI));
  return patched((abs(ratio) > Batch(0.)) & (abs(ratio) < Batch(kInfinity)),
                 atan(ratio) + xsimd::select(x < Batch(0.), half_turn, Batch(0.)),
                 [](double a, double b) { return std::atan2(a, b); }, y, x);
}
WORLDFORK_INLINE Batch hypot(Batch a, Batch b) {
  const Batch square = multiply_add(a, a, b * b);
  return patched((square > Batch(1e-290)) & (square < Batch(kInfinity)), sqrt(square),
                 [](double x, double y) { return std::hypot(x, y); }, a, b);
}

WORLDFORK_INLINE Batch expm1(Batch x) {
  const Batch series =
      multiply_add(x * x,
                   polynomial(x, 0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326136,
                              0.001388888888888375, 0.00019841269874815834, 2.480158732554432e-05,
                              2.7557255406285044e-06, 2.7557273647451087e-07,
                              2.5105214474751413e-08, 2.0914685161418067e-09),
                   x);
  return xsimd::select(abs(x) < Batch(0.34), series, exp(x) - Batch(1.));
}
/// 2|x| = k log 2 + r, and exp r = (even + odd) / (even - odd) by Padé's approximant of order 6.
WORLDFORK_INLINE Batch tanh(Batch x) {
  const Batch y = xsimd::select(abs(x) > Batch(20.), Batch(20.), abs(x));
  const Batch rounded = multiply_add(y, Batch(2 / M_LN2), Batch(kRounder + 1023));
  const Batch half = multiply_add(rounded - Batch(kRounder + 1023), Batch(-M_LN2 / 2), y);
  const Batch square = half * half, power = from_bits(bits_of(rounded) << 52);
  const Batch even = polynomial(square, 1., 5. / 11, 2. / 99, 1. / 10395);
  const Batch odd = half * polynomial(square, 1., 4. / 33, 1. / 495);
  const Batch below = power - Batch(1.), above = power + Batch(1.);
  const Batch ratio =
      multiply_add(below, even, above * odd) / multiply_add(above, even, below * odd);
  return from_bits(bits_of(ratio) | (bits_of(x) & (1ULL << 63)));
}
WORLDFORK_INLINE Batch with_sign(Batch magnitude, Batch x) {
  return from_bits(bits_of(magnitude) | (bits_of(x) & (1ULL << 63)));
}
WORLDFORK_INLINE Batch sinh(Batch x) {
  const Batch e = expm1(abs(x));
  return patched(
      abs(x) < Batch(700.), with_sign(Batch(0.5) * (e + e / (e + Batch(1.))), x),
      [](double y) { return std::sinh(y); }, x);
}
WORLDFORK_INLINE Batch cosh(Batch x) {
  const Batch e = exp(abs(x));
  return patched(
      abs(x) < Batch(700.), Batch(0.5) * e + Batch(0.5) / e, [](double y) { return std::cosh(y); },
      x);
}
WORLDFORK_INLINE Batch asinh(Batch x) {
  const Batch a = abs(x), y = log1p(a + a * a / (Batch(1.) + sqrt(multiply_add(a, a, Batch(1.)))));
  return patched(a < Batch(1e100), with_sign(y, x), [](double z) { return std::asinh(z); }, x);
}
WORLDFORK_INLINE Batch atanh(Batch x) {
  const Batch a = abs(x), y = Batch(0.5) * log1p((a + a) / (Batch(1.) - a));
  return patched(a < Batch(1.), with_sign(y, x), [](double z) { return std::atanh(z); }, x);
}
WORLDFORK_INLINE Batch expit(Batch x) { return Batch(1.) / (Batch(1.) + exp(negate(x))); }
WORLDFORK_INLINE Batch softplus(Batch x) {
  return xsimd::select(x > Batch(0.), x, Batch(0.)) + log1p(exp(negate(abs(x))));
}
WORLDFORK_INLINE Batch logaddexp(Batch a, Batch b) {
  return maximum(a, b) + log1p(exp(xsimd::select(a == b, Batch(0.), negate(abs(a - b)))));
}
WORLDFORK_INLINE Batch xlogy(Batch x, Batch y) { return where(x, x * log(y), Batch(0.)); }
WORLDFORK_INLINE Batch xlog1py(Batch x, Batch y) { return where(x, x * log1p(y), Batch(0.)); }

/// Powers of whole numbers, which may have to be exact, are left to the scalar definition.
WORLDFORK_INLINE Batch pow(Batch a, Batch b) {
  const Batch exponent = b * log(a);
  return patched((abs(exponent) < Batch(64.)) & ~(rint(a) == a), exp(exponent),
                 [](double x, double y) { return std::pow(x, y); }, a, b);
}

/// exp(a²) erfc a for 0 <= a < 10³⁰⁰, by a Chebyshev fit in (a - 4) / (a + 4) (Shepherd and
/// Laframboise 1981).
WORLDFORK_INLINE Batch scaled_erfc(Batch a) {
  const Batch t = (a - Batch(4.)) / (a + Batch(4.)), square = t * t;
  const Batch even =
      polynomial(square, 0.6164975593127763, 0.007689826051305081, -0.05051953301792647,
                 -0.033165182910251834, -0.00809886698996213, -0.00037888685709194423,
                 7.531155892581035e-05, -5.612570177224829e-06, 1.4902980276613844e-07,
                 3.5559562140052115e-08, -8.178691991062384e-09, 7.856076819159532e-10);
  const Batch odd =
      polynomial(square, -0.06981055842028125, 0.0340485271273431, 0.04686641749932586,
                 0.0185837577659216, 0.0025159850162743474, -9.962850206092407e-05,
                 -1.2199058971039975e-05, 2.8536197868466286e-06, -4.109010327406522e-07,
                 5.341721463372293e-08, -6.272412701927758e-09, 4.82770411274143e-10);
  return multiply_add(odd, t, even) / (a + Batch(0.5));
}
/// exp(-a²) for a >= 0, where a² is split so that its large part is exact.
WORLDFORK_INLINE Batch gaussian(Batch a) {
  a = minimum(a, Batch(30.));
  const Batch high = from_bits(bits_of(a) >> 27 << 27), rest = (a - high) * (a + high);
  return exp(negate(high * high)) * polynomial(rest, 1., -1., 1. / 2, -1. / 6);
}
WORLDFORK_INLINE Batch erfc(Batch x) {
  const Batch a = minimum(abs(x), Batch(30.)), tail = scaled_erfc(a) * gaussian(a);
  return xsimd::select(x < Batch(0.), Batch(2.) - tail,
                       xsimd::select(x == Batch(0.), Batch(1.), tail));
}
WORLDFORK_INLINE Batch erf(Batch x) {
  const Batch series =
      x * polynomial(x * x, 1.1283791670955126, -0.37612638903183715, 0.11283791670952596,
                     -0.026866170644428485, 0.005223977615420539, -0.0008548326188759752,
                     0.00012055289567541706, -1.4924196305569617e-05, 1.643068417974155e-06,
                     -1.5940066854661717e-07, 1.1472499701094691e-08);
  return xsimd::select(abs(x) < Batch(0.75), series, Batch(1.) - erfc(x));
}
WORLDFORK_INLINE Batch log_ndtr(Batch x) {
  const Batch a = minimum(abs(x), Batch(1e300)) / Batch(M_SQRT2),
              half = Batch(0.5) * scaled_erfc(a);
  return xsimd::select(x > Batch(0.), log1p(negate(half * gaussian(a))),
                       multiply_add(Batch(-0.5) * x, x, log_ordinary(half)));
}

/// The quantile over 2p - 1 is smooth in w = -log 4p(1 - p) (Giles 2012). The Chebyshev fit is for
/// w up to 7, which leaves tails of 1 in 2,000 to the scalar definition.
WORLDFORK_INLINE Batch ndtri(Batch p) {
  const Batch spread = Batch(4.) * p * (Batch(1.) - p);
  const Batch t = Batch(-3.5) - log_ordinary(spread), square = t * t;
  const Batch even =
      polynomial(square, 2.464733712695302, -0.009499366667650683, 0.00022424097638230238,
                 -5.407506593644149e-07, -5.2145313457736676e-08, 1.0532354558808883e-09,
                 -2.71580423632116e-12, -2.8754558315640776e-13, 6.310422151161476e-15,
                 -2.5696554284069743e-17, -1.5710365604346423e-18, 3.863483344091781e-20,
                 -3.367966069459917e-22);
  const Batch odd =
      polynomial(square, 0.33284705432033934, -0.0006806376011777538, -2.2342387428500164e-05,
                 4.5492731195318317e-07, -9.961638507352488e-10, -1.2178863138455212e-10,
                 2.5456153129874177e-12, -8.061036035781179e-15, -6.919667955779034e-16,
                 1.6500056313742533e-17, -1.257254694078174e-19, -1.3405973492916778e-21,
                 2.8067126200920273e-23);
  return patched(
      spread > Batch(9.12e-4), (p + p - Batch(1.)) * multiply_add(odd, t, even),
      [](double q) { return worldfork::ndtri(q); }, p);
}

/// log Γ(y) - (y - ½) log y + y - ½ log 2π for y >= 8, by Stirling's series.
WORLDFORK_INLINE Batch stirling_remainder(Batch y) {
  const Batch inverse = Batch(1.) / y;
  return inverse * polynomial(inverse * inverse, 1. / 12, -1. / 360, 1. / 1260, -1. / 1680,
                              1. / 1188, -691. / 360360, 1. / 156, -3617. / 122400);
}

/// Below 8, Γ(x) = Γ(x + 8) / (x (x + 1) ... (x + 7)), so the error there is absolute, near 10⁻¹⁴.
WORLDFORK_INLINE Batch gammaln(Batch x) {
  const Mask small = x < Batch(8.);
  const Batch y = xsimd::select(small, x + Batch(8.), x);
  Batch result = multiply_add(y - Batch(0.5), log_ordinary(y), Batch(0.9189385332046728) - y) +
                 stirling_remainder(y);
  if (xsimd::any(small)) {
    const Batch u = x * (x + Batch(7.));
    const Batch rising = u * (u + Batch(6.)) * (u + Batch(10.)) * (u + Batch(12.));
    result = xsimd::select(small, result - log_ordinary(rising), result);
    result = xsimd::select((x == Batch(1.)) | (x == Batch(2.)), Batch(0.), result);
  }
  return patched((x > Batch(1e-300)) & (x < Batch(1e300)), result,
                 [](double z) { return worldfork::gammaln(z); }, x);
}

/// The derivative of the formula for `gammaln`.
WORLDFORK_INLINE Batch digamma(Batch x) {
  const Mask small = x < Batch(8.);
  const Batch y = xsimd::select(small, x + Batch(8.), x);
  const Batch inverse = Batch(1.) / y, square = inverse * inverse;
  Batch result = log_ordinary(y) - Batch(0.5) * inverse -
                 square * polynomial(square, 1. / 12, -1. / 120, 1. / 252, -1. / 240, 1. / 132,
                                     -691. / 32760, 1. / 12, -3617. / 8160);
  if (xsimd::any(small)) {
    const Batch u = x * (x + Batch(7.));
    const Batch slope = polynomial(u, 720., 504., 84., 4.) * (x + x + Batch(7.));
    result =
        xsimd::select(small, result - slope / (u * polynomial(u, 720., 252., 28., 1.)), result);
  }
  return patched((x > Batch(1e-300)) & (x < Batch(1e300)), result,
                 [](double z) { return worldfork::digamma(z); }, x);
}

}  // namespace worldfork::WORLDFORK_ISA
