// What the kernels of a routine share. `L` is the number of lanes.
#pragma once

#include <type_traits>
#include <utility>

#include "graph/routine/instruction.hpp"
#include "simd/batch.hpp"

// Every function that passes a `Quad` is inlined, so its calling convention does not matter.
#pragma GCC diagnostic ignored "-Wpsabi"

namespace worldfork::WORLDFORK_ISA {

using routine::kBlock;
using routine::kManyLanes;

/// The batches that a kernel keeps in flight. Together they span a whole number of blocks.
inline constexpr std::size_t kStrands = 4;

using Quad [[gnu::vector_size(8 * kManyLanes)]] = double;
/// One element, in every lane.
template <std::size_t L>
using Lanes = std::conditional_t<L == 1, double, Quad>;

template <std::size_t L>
WORLDFORK_INLINE Lanes<L> get(const double* from) {
  Lanes<L> x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}
template <class Element>
WORLDFORK_INLINE void put(double* to, const Element& x) {
  __builtin_memcpy(to, &x, sizeof x);
}

struct Cursor {
  WORLDFORK_INLINE Cursor(double* memory, routine::Place place)
      : base(memory + place.offset), mask(place.mask) {}
  WORLDFORK_INLINE double* at(std::size_t i) const { return base + (i & mask); }
  WORLDFORK_INLINE Batch operator[](std::size_t i) const { return load(at(i)); }

  double* base;
  std::size_t mask;
};

/// Calls `body` with each of 0 to `Count` - 1, unrolled.
template <std::size_t Count, class Body>
WORLDFORK_INLINE void unrolled(const Body& body) {
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    (body(I), ...);
  }(std::make_index_sequence<Count>());
}

/// Calls `body.operator()<Rows>(first)` on groups of `Most` rows, and then of fewer.
template <std::size_t Most, class Body>
WORLDFORK_INLINE void in_groups(std::size_t rows, const Body& body, std::size_t first = 0) {
  for (; first + Most <= rows; first += Most) body.template operator()<Most>(first);
  if constexpr (Most > 1) in_groups<(Most > 4 ? 4 : Most / 2)>(rows, body, first);
}

/// The batch whose double `j` is `element(j)`, built in registers.
template <class Element>
WORLDFORK_INLINE Batch assembled(const Element& element) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    return Batch(Batch::register_type{element(I)...});
  }(std::make_index_sequence<kWidth>());
}

/// Holds for the first `count` doubles.
WORLDFORK_INLINE Mask first_few(std::size_t count) {
  return assembled([](std::size_t j) { return static_cast<double>(j); }) <
         Batch(static_cast<double>(static_cast<int>(count)));
}

/// The batch at double `i` of an endless repetition of one element.
template <std::size_t L>
WORLDFORK_INLINE Batch repeated(const double* element, [[maybe_unused]] std::size_t i) {
  if constexpr (L == 1) return Batch(*element);
#ifdef __AVX512F__
  return _mm512_maskz_broadcast_f64x4(0xff, _mm256_loadu_pd(element));
#else
  return load(element + i % L);
#endif
}

/// The batch at double `i` of a value, given `address(e)` for the `e`th element that it touches.
template <std::size_t L, class Address>
WORLDFORK_INLINE Batch gathered(const Address& address, [[maybe_unused]] std::size_t i) {
  if constexpr (L == 1) {
    return assembled([&](std::size_t e) { return *address(e); });
  } else {
#ifdef __AVX512F__
    return _mm512_mask_broadcast_f64x4(repeated<L>(address(0), 0), 0xf0,
                                       _mm256_loadu_pd(address(1)));
#else
    return load(address(0) + i % L);
#endif
  }
}

/// Fills a block with copies of one element.
template <std::size_t L>
WORLDFORK_INLINE void fill_block(double* block, const Lanes<L>& x) {
  double element[L];
  put(element, x);
  unrolled<kBlock / kWidth>(
      [&](std::size_t j) { store(block + j * kWidth, repeated<L>(element, j * kWidth)); });
}

/// The sum of the elements in a block.
template <std::size_t L>
WORLDFORK_INLINE Lanes<L> block_total(const double* block) {
  const Quad half = get<kManyLanes>(block) + get<kManyLanes>(block + kManyLanes);
  if constexpr (L == 1) {
    return (half[0] + half[2]) + (half[1] + half[3]);
  } else {
    return half;
  }
}

/// The batch whose double `j` is the sum of the doubles of `batches[j]`.
WORLDFORK_INLINE Batch totals(const Batch* batches) { return xsimd::haddp(batches); }

/// The operands and the result of one call, which it leaves as instruction.hpp asks.
template <std::size_t L>
struct Frame {
  WORLDFORK_INLINE Frame(const routine::Instruction& instruction, double* memory)
      : details(*instruction.details),
        out(memory + instruction.out.offset),
        a(memory + instruction.a.offset),
        b(memory + instruction.b.offset) {}
  WORLDFORK_INLINE ~Frame() {
    if (details.size == 1) fill_block<L>(out, get<L>(out));
  }

  const routine::Details& details;
  double* out;
  const double* a;
  const double* b;
};

}  // namespace worldfork::WORLDFORK_ISA
