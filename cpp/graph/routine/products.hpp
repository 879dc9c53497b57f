// What the kernels of linear algebra share. Strides and lengths count doubles.
#pragma once

#include "graph/routine/lanes.hpp"

namespace worldfork::WORLDFORK_ISA {

/// A matrix whose entries lie any distance apart.
struct Matrix {
  const double* first;
  std::ptrdiff_t row;
  std::ptrdiff_t column;

  WORLDFORK_INLINE const double* at(std::ptrdiff_t i, std::ptrdiff_t j) const {
    return first + i * row + j * column;
  }
  WORLDFORK_INLINE Matrix from(std::ptrdiff_t i, std::ptrdiff_t j) const {
    return {at(i, j), row, column};
  }
};

/// A matrix whose rows are runs of memory.
template <class Double>
struct RowsOf {
  Double* first = nullptr;
  std::ptrdiff_t stride = 0;

  WORLDFORK_INLINE Double* operator[](std::ptrdiff_t i) const { return first + i * stride; }
  WORLDFORK_INLINE RowsOf from(std::ptrdiff_t i) const { return {(*this)[i], stride}; }
  // NOLINTNEXTLINE(google-explicit-constructor)
  WORLDFORK_INLINE operator RowsOf<const double>() const { return {first, stride}; }
};
using Source = RowsOf<const double>;
using Target = RowsOf<double>;

/// `out` = `left` `right`, or given a `base`, that less the product. `base` may be `out`.
struct Product {
  Matrix left;
  Source right;
  Target out;
  std::size_t rows;
  std::size_t inner;
  std::size_t length;  ///< Of a row of `right` and of `out`.
  Source base = {};
};
template <std::size_t L>
void multiply_matrices(const Product& product);
template <>
void multiply_matrices<1>(const Product& product);
template <>
void multiply_matrices<kManyLanes>(const Product& product);

template <std::size_t L>
WORLDFORK_INLINE Matrix left_matrix(const Frame<L>& frame) {
  constexpr auto kLanes = static_cast<std::ptrdiff_t>(L);
  return {frame.a, frame.details.left.row * kLanes, frame.details.left.column * kLanes};
}
template <std::size_t L>
WORLDFORK_INLINE Source right_rows(const Frame<L>& frame) {
  return {frame.b, frame.details.right.row * static_cast<std::ptrdiff_t>(L)};
}

template <std::size_t L>
WORLDFORK_INLINE Lanes<L> inner_product(const double* a, const double* b, std::size_t count) {
  if constexpr (L == 1) {
    if (count >= kWidth) {
      Batch even(0.), odd(0.);
      std::size_t i = 0;
      for (; i + 2 * kWidth <= count; i += 2 * kWidth) {
        even = multiply_add(load(a + i), load(b + i), even);
        odd = multiply_add(load(a + i + kWidth), load(b + i + kWidth), odd);
      }
      for (; i < count; i += kWidth)
        even += xsimd::select(first_few(count - i), load(a + i) * load(b + i), Batch(0.));
      return total(even + odd);
    }
  }
  Lanes<L> sum{};
  for (std::size_t i = 0; i < count; ++i) sum += get<L>(a + i * L) * get<L>(b + i * L);
  return sum;
}

/// Stores the part of a batch at double `i` that is inside a row of `length`.
WORLDFORK_INLINE void store_in_row(double* row, std::size_t i, std::size_t length, Batch x) {
  if (i + kWidth <= length) return store(row + i, x);
  store_first(row + i, x, length - i);
}

}  // namespace worldfork::WORLDFORK_ISA
