#include "worldfork/expr/arrays.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "worldfork/core/error.hpp"

namespace worldfork {
namespace {

using Strides = std::array<std::int64_t, Shape::kMaxRank>;

int checked_axis(int rank, int axis) {
  if (axis < -rank || axis >= rank) {
    fail(Cause::Data, "axis ", axis, " is out of range for an array with ", rank, " axes");
  }
  return axis < 0 ? axis + rank : axis;
}

Strides strides_of(const Shape& shape) {
  Strides strides{};
  for (std::int64_t stride = 1, axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= shape[static_cast<int>(axis)];
  }
  return strides;
}

Shape with_extent(const Shape& shape, int axis, std::int64_t extent) {
  return shape.slice(0, axis) + Shape{extent} + shape.slice(axis + 1, shape.rank());
}

/// All but the last `axes` axes.
Shape leading(const Shape& shape, int axes) { return shape.slice(0, shape.rank() - axes); }

/// The elements of `x` at `offset` plus multiples of `strides`.
Expr view(const Expr& x, const Shape& shape, const Strides& strides, std::int64_t offset = 0) {
  Array positions = Array::uninitialised(shape, DType::Int);
  bool in_order = shape.size() == x.size();
  Strides counters{};
  for (std::int64_t i = 0; double& position : positions.fill_span()) {
    position = static_cast<double>(offset);
    in_order = in_order && offset == i++;
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      offset += strides[axis];
      if (++counters[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      counters[axis] = 0;
    }
  }
  return in_order ? x.reshaped(shape) : gather(x, positions);
}

Expr reduce(Op op, const Expr& x, int axis, DType dtype) {
  const Expr rows = move_axis(x, axis, -1);
  const Shape shape = leading(rows.shape(), 1);
  const auto width = static_cast<std::int32_t>(rows.shape()[-1]);
  if (width == 1) return rows.reshaped(shape).as(dtype);
  return apply(op, std::array{&rows}, shape, dtype, {width});
}

DType at_least_int(const Expr& x) { return std::max(x.dtype(), DType::Int); }
Expr flattened(const Expr& x) { return x.reshaped({static_cast<std::int64_t>(x.size())}); }

std::int32_t square_size(const Expr& matrix) {
  const Shape& shape = matrix.shape();
  if (shape.rank() < 2 || shape[-1] != shape[-2]) {
    fail(Cause::Data, "a square matrix is needed, not an array of shape ", shape);
  }
  return static_cast<std::int32_t>(shape[-1]);
}

/// An operation on two batches of matrices, whose batch axes broadcast.
Expr on_matrices(Op op, const Expr& a, const Expr& b, DType dtype, const Dims& dims) {
  const Shape batch = broadcast(leading(a.shape(), 2), leading(b.shape(), 2));
  const Expr left = broadcast_to(a, batch + Shape{a.shape()[-2], a.shape()[-1]});
  const Expr right = broadcast_to(b, batch + Shape{b.shape()[-2], b.shape()[-1]});
  return apply(op, std::array{&left, &right}, batch + Shape{a.shape()[-2], b.shape()[-1]}, dtype,
               dims);
}

/// `b` with a vector taken as one column, once its rows are seen to match the columns of `a`.
Expr right_operand(const Expr& a, const Expr& b) {
  const Expr right = b.shape().rank() == 1 ? unsqueeze(b) : b;
  if (a.shape().rank() == 0 || b.shape().rank() == 0 || a.shape()[-1] != right.shape()[-2]) {
    fail(Cause::Data, "shapes ", a.shape(), " and ", b.shape(), " do not fit a matrix product");
  }
  return right;
}

}  // namespace

Expr gather(const Expr& x, const Expr& index) {
  return apply(Op::Gather, std::array{&x, &index}, index.shape(), x.dtype());
}

Expr broadcast_to(const Expr& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (!broadcastable(x.shape(), shape) || broadcast(x.shape(), shape) != shape) {
    fail(Cause::Data, "shape ", x.shape(), " does not broadcast to ", shape);
  }
  const Strides own = strides_of(x.shape());
  const int added = shape.rank() - x.shape().rank();
  Strides strides{};
  for (int axis = 0; axis < x.shape().rank(); ++axis) {
    strides[added + axis] = x.shape()[axis] == 1 ? 0 : own[axis];
  }
  return view(x, shape, strides);
}

Expr permute(const Expr& x, std::span<const int> axes) {
  const int rank = x.shape().rank();
  const Strides own = strides_of(x.shape());
  Shape shape;
  Strides strides{};
  unsigned seen = 0;
  for (const int given : axes) {
    const int axis = checked_axis(rank, given);
    shape.push_back(x.shape()[axis]);
    strides[shape.rank() - 1] = own[axis];
    seen |= 1U << static_cast<unsigned>(axis);
  }
  if (shape.rank() != rank || seen + 1 != 1U << static_cast<unsigned>(rank)) {
    fail(Cause::Data, "the axes must name each axis of shape ", x.shape(), " once");
  }
  return view(x, shape, strides);
}

Expr move_axis(const Expr& x, int from, int to) {
  const int rank = x.shape().rank();
  from = checked_axis(rank, from);
  to = checked_axis(rank, to);
  if (from == to) return x;
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return permute(x, axes);
}

Expr transpose(const Expr& x) { return move_axis(x, -2, -1); }

Expr slice(const Expr& x, std::int64_t begin, std::int64_t end, int axis) {
  axis = checked_axis(x.shape().rank(), axis);
  if (begin < 0 || end < begin || end > x.shape()[axis]) {
    fail(Cause::Data, "the slice ", begin, ":", end, " does not fit shape ", x.shape());
  }
  const Strides strides = strides_of(x.shape());
  return view(x, with_extent(x.shape(), axis, end - begin), strides, begin * strides[axis]);
}

Expr pick(const Expr& x, const Expr& index) {
  const std::int64_t width = x.shape()[checked_axis(x.shape().rank(), -1)];
  if (x.shape().rank() == 1) return gather(x, index);
  const Shape rows = leading(x.shape(), 1);
  const Expr starts = Expr(Array::range(rows.size()).reshaped(rows)) * width;
  return gather(x, where(index >= 0 && index < width, starts + index, -1));
}

Expr concatenate(std::span<const Expr> pieces, int axis) {
  if (pieces.empty()) fail(Cause::Data, "there is nothing to concatenate");
  const Shape& first = pieces[0].shape();
  axis = checked_axis(first.rank(), axis);
  std::vector<Expr> turned;
  std::int64_t extent = 0;
  DType dtype = DType::Bool;
  for (const Expr& piece : pieces) {
    if (piece.shape().rank() != first.rank() ||
        with_extent(piece.shape(), axis, first[axis]) != first) {
      fail(Cause::Data, "shapes ", first, " and ", piece.shape(), " cannot be joined");
    }
    turned.push_back(move_axis(piece, axis, 0));
    extent += piece.shape()[axis];
    dtype = std::max(dtype, piece.dtype());
  }
  std::vector<const Expr*> operands(turned.size());
  std::ranges::transform(turned, operands.begin(), [](const Expr& piece) { return &piece; });
  const Shape shape = with_extent(turned[0].shape(), 0, extent);
  return move_axis(apply(Op::Concat, operands, shape, dtype), 0, axis);
}

Expr stack(std::span<const Expr> pieces, int axis) {
  std::vector<Expr> rows;
  rows.reserve(pieces.size());
  for (const Expr& piece : pieces) rows.push_back(piece.reshaped(Shape{1} + piece.shape()));
  return move_axis(concatenate(rows), 0, axis);
}

Expr unsqueeze(const Expr& x) { return x.reshaped(x.shape() + Shape{1}); }

Expr sum(const Expr& x) {
  return x.shape().rank() == 0 ? x.as(at_least_int(x)) : sum(flattened(x), 0);
}
Expr sum(const Expr& x, int axis) { return reduce(Op::Sum, x, axis, at_least_int(x)); }
Expr product(const Expr& x, int axis) { return reduce(Op::Product, x, axis, at_least_int(x)); }
Expr max(const Expr& x, int axis) { return reduce(Op::Max, x, axis, x.dtype()); }

Expr logsumexp(const Expr& x, int axis) {
  const Expr rows = move_axis(x, axis, -1);
  const Expr top = max(rows, -1);
  const Expr shift = where(abs(top) < kInfinity, top, 0.0);
  return shift + log(sum(exp(rows - unsqueeze(shift)), -1));
}

Expr cumsum(const Expr& x, int axis) {
  const Expr rows = move_axis(x, axis, -1);
  const Dims dims{static_cast<std::int32_t>(rows.shape()[-1])};
  return move_axis(apply(Op::Cumsum, std::array{&rows}, rows.shape(), at_least_int(x), dims), -1,
                   axis);
}

Expr all(const Expr& x) {
  return x.shape().rank() == 0 && x.dtype() == DType::Bool ? x : all(flattened(x), 0);
}
Expr all(const Expr& x, int axis) {
  return reduce(Op::Product, x.dtype() == DType::Bool ? x : x != 0, axis, DType::Bool);
}

Expr matmul(const Expr& a, const Expr& b) {
  const Expr right = right_operand(a, b);
  const std::int64_t k = a.shape()[-1], n = right.shape()[-1];
  const DType dtype = std::max(at_least_int(a), b.dtype());
  const Shape columns = b.shape().rank() == 1 ? Shape{} : Shape{n};
  // Against a single matrix, a whole batch is one tall matrix.
  const bool tall = right.shape().rank() == 2;
  const Shape rows = leading(a.shape(), 1);
  const bool reshape = tall || a.shape().rank() == 1;
  const Expr left = reshape ? a.reshaped({static_cast<std::int64_t>(rows.size()), k}) : a;
  const Dims dims{static_cast<std::int32_t>(left.shape()[-2]), static_cast<std::int32_t>(k),
                  static_cast<std::int32_t>(n)};
  const Expr result = on_matrices(Op::MatMul, left, right, dtype, dims);
  return reshape ? result.reshaped(leading(right.shape(), 2) + rows + columns) : result;
}

Expr cholesky(const Expr& matrix) {
  return apply(Op::Cholesky, std::array{&matrix}, matrix.shape(), DType::Real,
               {square_size(matrix)});
}

Expr solve_lower(const Expr& lower, const Expr& b) {
  const std::int32_t n = square_size(lower);
  const Expr right = right_operand(lower, b);
  const Expr result = on_matrices(Op::SolveLower, lower, right, DType::Real,
                                  {n, static_cast<std::int32_t>(right.shape()[-1])});
  return b.shape().rank() == 1 ? result.reshaped(leading(result.shape(), 1)) : result;
}

Expr diagonal(const Expr& matrix) {
  const std::int32_t n = square_size(matrix);
  Strides strides = strides_of(matrix.shape());
  strides[matrix.shape().rank() - 2] = n + 1;
  return view(matrix, leading(matrix.shape(), 1), strides);
}

}  // namespace worldfork
