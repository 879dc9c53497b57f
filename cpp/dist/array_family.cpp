#include "dist/array_family.hpp"

#include "worldfork/core/error.hpp"

namespace worldfork {

Shape ArrayFamily::batch_shape(const Law& law) const {
  Shape shape;
  for (std::size_t k = 0; k < ranks_.size(); ++k) {
    shape = joined(shape, leading(parameter(law, k).shape(), ranks_[k]));
  }
  return shape;
}

const Expr& ArrayFamily::parameter(const Law& law, std::size_t index) const {
  const Expr& x = law.parameters()[index];
  const Shape& shape = x.shape();
  const int rank = ranks_[index];
  if (shape.rank() < rank || (rank > 0 && shape[-1] == 0) ||
      (rank == 2 && shape[-1] != shape[-2])) {
    fail(Cause::Data, name(), "(", parameter_names(), ") needs ",
         rank == 1 ? "a vector" : "a square matrix", " as parameter ", index + 1,
         ", not an array of shape ", shape);
  }
  return x;
}

Shape ArrayFamily::joined(const Shape& a, const Shape& b) const {
  if (!broadcastable(a, b)) {
    fail(Cause::Data, "the parameters of ", name(), " have batch shapes ", a, " and ", b,
         ", which do not broadcast");
  }
  return broadcast(a, b);
}

}  // namespace worldfork
