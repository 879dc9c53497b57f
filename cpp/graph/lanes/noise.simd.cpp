// The five kinds of noise, in lanes. Each element has one random word, from which a sampler that
// needs more derives a stream of its own, so that no draw depends on its neighbours.
//
// Normal and gamma: as random/variates.hpp, which takes over the few elements that miss. Poisson
// and binomial: sequential search at small means, and otherwise the transformed rejections PTRS and
// BTRS of Hörmann (1993). Huge and invalid parameters are left to `Rng`.
#include "graph/lanes/sweep.hpp"
#include "random/variates.hpp"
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

WORLDFORK_INLINE std::uint64_t word_at(const double* from) {
  std::uint64_t bits = 0;
  __builtin_memcpy(&bits, from, sizeof bits);
  return bits;
}

/// `ziggurat_normal` of each word. They are in memory, since taking a vector apart is slower.
WORLDFORK_INLINE Batch normal(const double* words, const double* edges) {
  Batch outer(0.), inner(0.);
  const auto layer = [&](std::size_t i) { return edges + word_at(words + i) % kZigguratLayers; };
#ifdef __AVX2__
  const auto pairs = [&](std::size_t i) { return _mm256_loadu2_m128d(layer(i + 2), layer(i)); };
#endif
#if defined(__AVX512F__)
  const __m512d even = _mm512_insertf64x4(_mm512_castpd256_pd512(pairs(0)), pairs(4), 1);
  const __m512d odd = _mm512_insertf64x4(_mm512_castpd256_pd512(pairs(1)), pairs(5), 1);
  outer = _mm512_unpacklo_pd(even, odd);
  inner = _mm512_unpackhi_pd(even, odd);
#elif defined(__AVX2__)
  outer = _mm256_unpacklo_pd(pairs(0), pairs(1));
  inner = _mm256_unpackhi_pd(pairs(0), pairs(1));
#else
  for (std::size_t i = 0; i < kWidth; ++i) {
    outer.data[i] = layer(i)[0];
    inner.data[i] = layer(i)[1];
  }
#endif
  const Batch bits = load(words);
  const Batch x = (from_bits((bits_of(bits) >> 12) | bits_of(Batch(2.))) - Batch(3.)) * outer;
  return patched(
      abs(x) < inner, x, [](double word) { return ziggurat_normal(word_at(&word)); }, bits);
}

/// `fast` where `ordinary` holds, and elsewhere `draw` from the element's own `Rng`.
template <class Draw, class... Batches>
WORLDFORK_INLINE Batch or_scalar(Mask ordinary, Batch fast, Words key, Draw draw,
                                 Batches... parameters) {
  const auto plain = [draw](double bits, auto... x) {
    Rng rng(Key{word_at(&bits)});
    return draw(rng, x...);
  };
  return patched(ordinary, fast, plain, from_bits(key), parameters...);
}

/// What the gamma sampler derives from a concentration. One below 1 is raised by 1.
struct GammaShape {
  WORLDFORK_INLINE explicit GammaShape(Batch given)
      : concentration(given),
        ordinary((given > Batch(0.)) & (given < Batch(kLargestCount))),
        boosted(ordinary & (given < Batch(1.))),
        d(xsimd::select(ordinary, given + indicator(boosted), Batch(1.)) - 1. / 3),
        c(Batch(1. / 3) / sqrt(d)) {}

  Batch concentration;
  Mask ordinary, boosted;
  Batch d, c;
};

/// `x` is the normal variate of `key`, which may have used the key's first words. The log of the
/// chance of acceptance is -3 d times the integral of t³ / (1 + t) from 0 to w, whence the squeeze.
WORLDFORK_INLINE Batch gamma(Words key, Batch x, const GammaShape& shape) {
  constexpr std::uint64_t kLastWord = ~std::uint64_t{0};
  const Batch u = uniform(word(key, kLastWord));
  const Batch w = shape.c * x, root = w + Batch(1.), square = w * w;
  const Mask sure =
      (Batch(1.) - u) * xsimd::min(root, Batch(1.)) > Batch(0.75) * shape.d * square * square;
  const auto settle = [](double value, double bits, double d, double w, double x, double u) {
    return gamma_accepts(d, w, x, u) ? value : Rng(Key{word_at(&bits)}.split(0)).gamma(d + 1. / 3);
  };
  const Batch value = shape.d * root * root * root;
  Batch result = patched(sure, value, settle, value, from_bits(key), shape.d, w, x, u);
  if (xsimd::any(shape.boosted)) {
    const Batch shrink = exp(log_ordinary(uniform(word(key, kLastWord - 1))) / shape.concentration);
    result = xsimd::select(shape.boosted, maximum(result * shrink, Batch(0x1p-1022)), result);
  }
  return or_scalar(
      shape.ordinary, result, key, [](Rng& rng, double a) { return rng.gamma(a); },
      shape.concentration);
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
WORLDFORK_INLINE void draw_words(const lanes::Sweep& sweep) {
  draw_all<0>(sweep, [](Words bits) { return from_bits(bits); });
}
WORLDFORK_KERNEL void normals(const lanes::Sweep& sweep) {
  draw_words(sweep);
  const double* edges = ziggurat_edges();
  for (double *x = sweep.result, *end = x + sweep.rows * sweep.lanes; x != end; x += kWidth)
    store(x, normal(x, edges));
}
/// In passes over a block: as one chain of operations it is too long for the processor to overlap.
WORLDFORK_KERNEL void gammas(const lanes::Sweep& sweep) {
  constexpr std::size_t kBlock = 256;
  alignas(64) double keys[kBlock], x[kBlock];
  const double* edges = ziggurat_edges();
  const lanes::Operand given = sweep.operands[0];
  for (std::size_t row = 0; row < sweep.rows; ++row) {
    const double* concentration = given.data + row * given.row_step;
    const GammaShape common{Batch(*concentration)};
    for (std::size_t first = 0; first < sweep.lanes; first += kBlock) {
      const std::size_t count = sweep.lanes - first < kBlock ? sweep.lanes - first : kBlock;
      draw_words({.result = keys,
                  .rows = 1,
                  .lanes = count,
                  .key = sweep.key,
                  .counter = sweep.counter + row * sweep.row_count + first * sweep.lane_count,
                  .lane_count = sweep.lane_count});
      for (std::size_t i = 0; i < count; i += kWidth) store(x + i, normal(keys + i, edges));
      double* result = sweep.result + row * sweep.lanes + first;
      for (std::size_t i = 0; i < count; i += kWidth) {
        const GammaShape shape =
            given.shared ? common : GammaShape(load(concentration + first + i));
        store(result + i, gamma(bits_of(load(keys + i)), load(x + i), shape));
      }
    }
  }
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
