#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <span>

namespace worldfork {

/// Row-major extents. The default is a scalar.
class Shape {
 public:
  static constexpr int kMaxRank = 6;

  Shape() = default;
  Shape(std::initializer_list<std::int64_t> extents);

  int rank() const { return rank_; }
  /// A negative axis counts from the end.
  std::int64_t operator[](int axis) const { return extents_[axis < 0 ? axis + rank_ : axis]; }
  std::size_t size() const {
    std::size_t product = 1;
    for (int axis = 0; axis < rank_; ++axis) product *= extents_[axis];
    return product;
  }
  void push_back(std::int64_t extent);
  /// Axes `begin` up to `end`.
  Shape slice(int begin, int end) const;

  bool operator==(const Shape&) const = default;

 private:
  std::array<std::int32_t, kMaxRank> extents_{};
  std::int32_t rank_ = 0;
};

/// The axes of `a`, then those of `b`.
Shape operator+(const Shape& a, const Shape& b);
bool broadcastable(const Shape& a, const Shape& b);
/// By NumPy's rule; an error gives both shapes.
Shape broadcast(const Shape& a, const Shape& b);
std::ostream& operator<<(std::ostream& out, const Shape& shape);

/// How a value is shown to the user. Everything is stored as `double`.
enum class DType : std::uint8_t { Bool, Int, Real };

/// A concrete array. Copies share their elements, and a single element needs no allocation.
class Array {
 public:
  Array(double value = 0, DType dtype = DType::Real) : dtype_(dtype), single_(value) {}
  /// Copies `elements`.
  Array(std::span<const double> elements, const Shape& shape, DType dtype = DType::Real);
  Array(std::span<const double> elements);
  /// To be filled through `fill_span` before it is copied.
  static Array uninitialised(const Shape& shape, DType dtype = DType::Real);
  static Array full(const Shape& shape, double value, DType dtype = DType::Real);
  /// The integers 0 to `count` - 1.
  static Array range(std::size_t count);

  const Shape& shape() const { return shape_; }
  std::size_t size() const { return shape_.size(); }
  DType dtype() const { return dtype_; }
  const double* data() const { return many_ ? many_.get() : &single_; }
  std::span<const double> elements() const { return {data(), size()}; }
  std::span<double> fill_span() { return {many_ ? many_.get() : &single_, size()}; }
  double operator[](std::size_t flat_index) const { return data()[flat_index]; }
  /// The only element; an error if there are more.
  double item() const;

  Array reshaped(const Shape& shape) const;
  Array as(DType dtype) const;
  /// Entry `index` of the first axis.
  Array row(std::size_t index) const;

 private:
  friend class Expr;

  Shape shape_;
  DType dtype_ = DType::Real;
  double single_ = 0;
  std::shared_ptr<double[]> many_;
};

/// For messages: long arrays are cut short.
std::ostream& operator<<(std::ostream& out, const Array& array);

}  // namespace worldfork
