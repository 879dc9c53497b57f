#include "worldfork/dist/scalar_family.hpp"

#include "worldfork/expr/arrays.hpp"

namespace worldfork {

Array each_element(const Law& law, const Array& value, const Shape& shape, DType dtype,
                   double (*formula)(const double*, double, const void*), const void* context) {
  constexpr std::size_t kInlineArity = 4;
  const auto& parameters = law.parameters();
  const std::size_t arity = parameters.size();

  if (arity <= kInlineArity) {
    std::array<double, kInlineArity> numbers{};
    int ranks = value.shape().rank() + shape.rank();
    for (std::size_t p = 0; p < arity && ranks == 0; ++p) {
      ranks += parameters[p].shape().rank();
      if (ranks == 0) numbers[p] = parameters[p].array()[0];
    }
    if (ranks == 0) return {formula(numbers.data(), value[0], context), dtype};
  }

  const Shape whole = broadcast(broadcast(law.batch_shape(), value.shape()), shape);
  std::vector<Array> operands;
  std::vector<std::size_t> strides;
  const auto add = [&](const Array& operand) {
    strides.push_back(operand.size() == 1 ? 0 : 1);
    operands.push_back(operand.size() == 1 ? operand : broadcast_to(operand, whole).array());
  };
  for (const Expr& parameter : parameters) add(parameter.array());
  add(value);

  Array result = Array::uninitialised(whole, dtype);
  const std::span<double> out = result.fill_span();
  std::vector<double> numbers(arity + 1);
  for (std::size_t i = 0; i < out.size(); ++i) {
    for (std::size_t p = 0; p <= arity; ++p) numbers[p] = operands[p][i * strides[p]];
    out[i] = formula(numbers.data(), numbers[arity], context);
  }
  return result;
}

}  // namespace worldfork
