// The five kinds of noise, in lanes. Each element has one random word, from which a sampler that
// needs more derives a stream of its own, so that no draw depends on its neighbours.
//
// Normal: inversion, in the variable of Giles (2012). Gamma: Marsaglia and Tsang (2000). Poisson
// and binomial: sequential search at small means, and otherwise the transformed rejections PTRS and
// BTRS of Hörmann (1993). Huge and invalid parameters are left to `Rng`.
#include "graph/lanes/sweep.hpp"
#include "simd/math.hpp"
#include "worldfork/random/rng.hpp"

namespace worldfork::WORLDFORK_ISA {
namespace {

constexpr double kLargestSearchedMean = 24;
constexpr double kLargestCount = 1e8;

/// `Words` in the form that `random_bits` takes.
struct Wide {
  Words words;
  explicit Wide(Words given) : words(given) {}
  explicit Wide(std::uint64_t word) : words(Words{} + word) {}
  Wide operator+(Wide other) const { return Wide(words + other.words); }
  Wide operator*(Wide other) const { return Wide(words * other.words); }
  Wide operator^(Wide other) const { return Wide(words ^ other.words); }
  Wide operator>>(int shift) const { return Wide(words >> shift); }
};

/// Moving a key by this is moving its counter by one, and saves a multiplication.
constexpr std::uint64_t kKeyStep = 0x9e3779b97f4a7c15;
static_assert(Key{0}.bits(1) == Key{kKeyStep}.bits(0));

WORLDFORK_INLINE Words word(Words key, std::uint64_t counter) {
  return random_bits(Wide(key + counter * kKeyStep), Wide(0)).words;
}

WORLDFORK_INLINE Batch uniform(Words bits) {
  return from_bits((bits >> 12) | bits_of(Batch(1.))) - Batch(1 - 0x1p-53);
}

/// With x = 2u - 1, the quantile over x is smooth in w = -log(1 - x²). The Chebyshev fit is good to
/// 10⁻¹³ for w up to 7, which leaves one draw in 2,000 to the scalar quantile.
WORLDFORK_INLINE Batch centred_w(Batch u) {
  const Batch x = multiply_add(u, Batch(2.), Batch(-1.));
  return Batch(-3.5) - log_ordinary(multiply_add(negate(x), x, Batch(1.)));
}
WORLDFORK_INLINE Batch normal_quantile(Batch u, Batch t) {
  const Batch square = t * t;
  const Batch even =
      polynomial(square, 2.4647337126952915, -0.009499366667482554, 0.00022424097596490628,
                 -5.407502952844381e-07, -5.214544455865404e-08, 1.0532461922780035e-09,
                 -2.7093218397174493e-12, -2.899009555209306e-13, 6.680516461217905e-15,
                 -5.79049530239862e-17);
  const Batch odd =
      polynomial(square, 0.332847054320359, -0.0006806376015248132, -2.234238648841938e-05,
                 4.5492632813857653e-07, -9.956407979334476e-10, -1.2194848047265217e-10,
                 2.575371769554641e-12, -1.1488553211000898e-14, -4.5415507956816735e-16,
                 7.521973498802126e-18);
  return patched(
      t < Batch(3.5), multiply_add(u, Batch(2.), Batch(-1.)) * multiply_add(odd, t, even),
      [](double p) { return worldfork::ndtri(p); }, u);
}

/// `fast` where `ordinary` holds, and elsewhere `draw` from the element's own `Rng`.
template <class Draw, class... Batches>
WORLDFORK_INLINE Batch or_scalar(Mask ordinary, Batch fast, Words key, Draw draw,
                                 Batches... parameters) {
  const auto plain = [draw](double bits, auto... x) {
    Rng rng(Key{__builtin_bit_cast(std::uint64_t, bits)});
    return draw(rng, x...);
  };
  return patched(ordinary, fast, plain, from_bits(key), parameters...);
}

WORLDFORK_INLINE Batch gamma(Words key, Batch concentration) {
  const Mask ordinary = (concentration > Batch(0.)) & (concentration < Batch(kLargestCount));
  const Mask boosted = ordinary & (concentration < Batch(1.));
  const Batch d = xsimd::select(ordinary, concentration + indicator(boosted), Batch(1.)) - 1. / 3;
  const Batch c = Batch(1. / 3) / sqrt(d);
  Batch result(0.);
  Mask waiting = ordinary;
  for (std::uint64_t counter = 1; xsimd::any(waiting); counter += 2) {
    const Batch u = uniform(word(key, counter)), x = normal_quantile(u, centred_w(u));
    const Batch root = multiply_add(c, x, Batch(1.)), v = root * root * root;
    const Batch bound = multiply_add(d, Batch(1.) - v + log_ordinary(abs(v)), Batch(0.5) * x * x);
    result = xsimd::select(waiting, d * v, result);
    waiting = waiting & ~((v > Batch(1e-60)) & (uniform(word(key, counter + 1)) < exp(bound)));
  }
  if (xsimd::any(boosted)) {
    const Batch shrink = exp(log_ordinary(uniform(word(key, 0))) / concentration);
    result = xsimd::select(boosted, maximum(result * shrink, Batch(0x1p-1022)), result);
  }
  return or_scalar(
      ordinary, result, key, [](Rng& rng, double a) { return rng.gamma(a); }, concentration);
}

/// Inverts a law whose mass at zero is `mass`, and at k is (`over_k` / k - `less`) times that at
/// k - 1. It gives zero where `mass` is zero.
WORLDFORK_INLINE Batch search(Batch u, Batch mass, Batch over_k, Batch less) {
  Batch count(0.);
  for (double k = 1;;) {
    Mask beyond(false);
    for (int unrolled = 0; unrolled < 4; ++unrolled, ++k) {
      beyond = (u > mass) & (mass > Batch(1e-20));
      count = xsimd::select(beyond, Batch(k), count);
      u -= mass;
      mass *= multiply_add(over_k, Batch(1 / k), negate(less));
    }
    if (!xsimd::any(beyond)) return count;
  }
}

/// The hat function of transformed rejection, and the share of it that is accepted at once.
struct Hat {
  Batch a, b, centre, height, sure;
};

/// Draws where `waiting` holds. `log_mass` gives the target on the scale of `hat.height`.
template <class LogMass>
WORLDFORK_INLINE Batch reject(Words key, Mask waiting, const Hat& hat, Batch most,
                              LogMass log_mass) {
  Batch result(0.);
  for (std::uint64_t counter = 1; xsimd::any(waiting); counter += 2) {
    const Batch u = uniform(word(key, counter)) - Batch(0.5), v = uniform(word(key, counter + 1));
    const Batch edge = Batch(0.5) - abs(u), slope = hat.a / edge;
    const Batch k = floor(multiply_add(slope + slope + hat.b, u, hat.centre));
    result = xsimd::select(waiting, k, result);
    waiting = waiting & ~((edge >= Batch(0.07)) & (v <= hat.sure));
    const Mask tested = waiting & (k >= Batch(0.)) & (k <= most);
    if (!xsimd::any(tested)) continue;
    const Batch target = exp(log_mass(xsimd::select(tested, k, floor(hat.centre))));
    const Mask below = v * hat.height * edge <= target * multiply_add(hat.b, edge, slope);
    waiting = waiting & ~(tested & below);
  }
  return result;
}

WORLDFORK_INLINE Batch poisson(Words key, Batch given) {
  const Mask ordinary = (given >= Batch(0.)) & (given < Batch(kLargestCount));
  const Mask large = ordinary & (given > Batch(kLargestSearchedMean)), small = ordinary & ~large;
  Batch result(0.);
  if (xsimd::any(small)) {
    const Batch rate = xsimd::select(small, given, Batch(0.));
    result = search(uniform(key), exp(negate(rate)), rate, Batch(0.));
  }
  if (xsimd::any(large)) {
    const Batch rate = xsimd::select(large, given, Batch(100.)), log_rate = log_ordinary(rate);
    const Batch b = 0.931 + 2.53 * sqrt(rate);
    const Hat hat{0.02483 * b - 0.059, b, rate + 0.43, 1.1239 + 1.1328 / (b - 3.4),
                  0.9277 - 3.6224 / (b - 2.)};
    const auto log_mass = [&](Batch k) { return k * log_rate - rate - gammaln(k + 1.); };
    result = xsimd::select(large, reject(key, large, hat, rate * 64., log_mass), result);
  }
  return or_scalar(ordinary, result, key, [](Rng& rng, double x) { return rng.poisson(x); }, given);
}

WORLDFORK_INLINE Batch binomial(Words key, Batch trials, Batch chance) {
  const Mask flipped = chance > Batch(0.5);
  const Batch lesser = xsimd::select(flipped, Batch(1.) - chance, chance);
  const Mask ordinary = (lesser >= Batch(0.)) & (trials >= Batch(0.)) &
                        (trials < Batch(kLargestCount)) & (floor(trials) == trials);
  const Mask large = ordinary & (trials * lesser > Batch(kLargestSearchedMean));
  const Mask small = ordinary & ~large;
  Batch result(0.);
  if (xsimd::any(small)) {
    const Batch n = xsimd::select(small, trials, Batch(0.));
    const Batch p = xsimd::select(small, lesser, Batch(0.)), odds = p / (Batch(1.) - p);
    result = minimum(search(uniform(key), exp(n * log1p(negate(p))), odds * (n + 1.), odds), n);
  }
  if (xsimd::any(large)) {
    const Batch n = xsimd::select(large, trials, Batch(100.));
    const Batch p = xsimd::select(large, lesser, Batch(0.5)), q = Batch(1.) - p;
    const Batch sd = sqrt(n * p * q), b = 1.15 + 2.53 * sd, inverse = 1. / b;
    const Hat hat{0.0248 * b + 0.01 * p - 0.0873, b, n * p + 0.5, (2.83 + 5.1 * inverse) * sd,
                  0.92 - 4.2 * inverse};
    const Batch mode = floor((n + 1.) * p), log_odds = log_ordinary(p / q);
    const auto log_shape = [&](Batch k) {
      return k * log_odds - gammaln(k + 1.) - gammaln(n - k + 1.);
    };
    const Batch peak = log_shape(mode);
    const auto log_mass = [&](Batch k) { return log_shape(k) - peak; };
    result = xsimd::select(large, reject(key, large, hat, n, log_mass), result);
  }
  return or_scalar(
      ordinary, xsimd::select(flipped, trials - result, result), key,
      [](Rng& rng, double n, double p) { return rng.binomial(n, p); }, trials, chance);
}

/// Stores `draw(word, parameters...)` for each element.
template <std::size_t kArity, class Draw>
WORLDFORK_INLINE void draw_all(const lanes::Sweep& sweep, Draw draw) {
  const Words first = sweep.key + (sweep.counter + positions() * sweep.lane_count) * kKeyStep;
  const std::uint64_t row_step = sweep.row_count * kKeyStep;
  const std::uint64_t batch_step = sweep.lane_count * kWidth * kKeyStep;
  Words key{};
  const auto next = [&](auto... parameters) {
    const Words bits = word(key, 0);
    key += batch_step;
    return draw(bits, parameters...);
  };
  sweep_rows(sweep, std::make_index_sequence<kArity>(), next,
             [&](std::size_t row) { key = first + row * row_step; });
}

WORLDFORK_KERNEL void uniforms(const lanes::Sweep& sweep) {
  draw_all<0>(sweep, [](Words bits) { return uniform(bits); });
}
/// In three passes: as one chain of operations it is too long for the processor to overlap.
WORLDFORK_KERNEL void normals(const lanes::Sweep& sweep) {
  constexpr std::size_t kBlock = 256;
  uniforms(sweep);
  alignas(64) double t[kBlock];
  double* u = sweep.result;
  for (std::size_t left = sweep.rows * sweep.lanes; left > 0;) {
    const std::size_t count = left < kBlock ? left : kBlock;
    for (std::size_t i = 0; i < count; i += kWidth) store(t + i, centred_w(load(u + i)));
    for (std::size_t i = 0; i < count; i += kWidth)
      store(u + i, normal_quantile(load(u + i), load(t + i)));
    u += count;
    left -= count;
  }
}
WORLDFORK_KERNEL void gammas(const lanes::Sweep& sweep) {
  draw_all<1>(sweep, [](Words key, Batch a) { return gamma(key, a); });
}
WORLDFORK_KERNEL void poissons(const lanes::Sweep& sweep) {
  draw_all<1>(sweep, [](Words key, Batch rate) { return poisson(key, rate); });
}
WORLDFORK_KERNEL void binomials(const lanes::Sweep& sweep) {
  draw_all<2>(sweep, [](Words key, Batch n, Batch p) { return binomial(key, n, p); });
}

}  // namespace

const lanes::NoiseKernels& lane_noise_kernels() {
  static constexpr lanes::NoiseKernels kKernels{{uniforms, normals, gammas, poissons, binomials}};
  return kKernels;
}

}  // namespace worldfork::WORLDFORK_ISA
