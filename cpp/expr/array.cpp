#include "worldfork/expr/array.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "core/huge_pages.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork {
namespace {

constexpr std::int64_t kMaxElements = std::numeric_limits<std::int32_t>::max();

/// The extent that lies `back` axes from the end, taking missing axes as 1.
std::int64_t from_end(const Shape& shape, int back) {
  return back <= shape.rank() ? shape[-back] : 1;
}

}  // namespace

Shape::Shape(std::initializer_list<std::int64_t> extents) {
  for (const std::int64_t extent : extents) push_back(extent);
}

void Shape::push_back(std::int64_t extent) {
  if (rank_ == kMaxRank) fail(Cause::Limit, "an array can have at most ", kMaxRank, " axes");
  if (extent < 0) fail(Cause::Data, "a shape cannot have the negative length ", extent);
  if (extent > kMaxElements || static_cast<std::int64_t>(size()) * extent > kMaxElements) {
    fail(Cause::Limit, "an array can have at most ", kMaxElements, " elements");
  }
  extents_[rank_++] = static_cast<std::int32_t>(extent);
}

Shape Shape::slice(int begin, int end) const {
  Shape result;
  for (int axis = begin; axis < end; ++axis) result.extents_[result.rank_++] = extents_[axis];
  return result;
}

Shape operator+(const Shape& a, const Shape& b) {
  Shape result = a;
  for (int axis = 0; axis < b.rank(); ++axis) result.push_back(b[axis]);
  return result;
}

bool broadcastable(const Shape& a, const Shape& b) {
  for (int back = std::min(a.rank(), b.rank()); back >= 1; --back) {
    if (a[-back] != b[-back] && a[-back] != 1 && b[-back] != 1) return false;
  }
  return true;
}

Shape broadcast(const Shape& a, const Shape& b) {
  if (b.rank() == 0) return a;
  if (a.rank() == 0) return b;
  if (!broadcastable(a, b)) fail(Cause::Data, "shapes ", a, " and ", b, " do not broadcast");
  Shape result;
  for (int back = std::max(a.rank(), b.rank()); back >= 1; --back) {
    result.push_back(from_end(a, back) == 1 ? from_end(b, back) : from_end(a, back));
  }
  return result;
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  out << '(';
  for (int axis = 0; axis < shape.rank(); ++axis) out << (axis > 0 ? ", " : "") << shape[axis];
  return out << (shape.rank() == 1 ? ",)" : ")");
}

Array::Array(std::span<const double> elements, const Shape& shape, DType dtype)
    : Array(uninitialised(shape, dtype)) {
  if (elements.size() != size()) {
    fail(Cause::Data, elements.size(), " elements do not fill the shape ", shape);
  }
  std::ranges::copy(elements, fill_span().begin());
}

Array::Array(std::span<const double> elements)
    : Array(elements, Shape{static_cast<std::int64_t>(elements.size())}) {}

Array Array::uninitialised(const Shape& shape, DType dtype) {
  Array result(0, dtype);
  result.shape_ = shape;
  if (const std::size_t size = shape.size(); size > 1) {
    result.many_ = std::make_shared_for_overwrite<double[]>(size);
    prefer_huge_pages(result.many_.get(), size);
  }
  return result;
}

Array Array::full(const Shape& shape, double value, DType dtype) {
  Array result = uninitialised(shape, dtype);
  std::ranges::fill(result.fill_span(), value);
  return result;
}

Array Array::range(std::size_t count) {
  Array result = uninitialised({static_cast<std::int64_t>(count)}, DType::Int);
  std::iota(result.fill_span().begin(), result.fill_span().end(), 0.0);
  return result;
}

double Array::item() const {
  if (size() != 1) fail(Cause::Data, "one number is needed, not an array of shape ", shape_);
  return *data();
}

Array Array::reshaped(const Shape& shape) const {
  if (shape.size() != size()) fail(Cause::Data, "cannot reshape ", shape_, " to ", shape);
  Array result = *this;
  result.shape_ = shape;
  return result;
}

Array Array::as(DType dtype) const {
  Array result = *this;
  result.dtype_ = dtype;
  return result;
}

Array Array::row(std::size_t index) const {
  if (shape_.rank() == 0 || index >= static_cast<std::size_t>(shape_[0])) {
    fail(Cause::Data, "an array of shape ", shape_, " has no row ", index);
  }
  const Shape rest = shape_.slice(1, shape_.rank());
  return {elements().subspan(index * rest.size(), rest.size()), rest, dtype_};
}

std::ostream& operator<<(std::ostream& out, const Array& array) {
  constexpr std::size_t kShown = 8;
  if (array.shape().rank() == 0) return out << array[0];
  out << '[';
  for (std::size_t i = 0; i < std::min(array.size(), kShown); ++i) {
    out << (i > 0 ? ", " : "") << array[i];
  }
  out << (array.size() > kShown ? ", ...]" : "]");
  if (array.size() > kShown || array.shape().rank() > 1) out << " of shape " << array.shape();
  return out;
}

}  // namespace worldfork
