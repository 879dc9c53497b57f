#include "worldfork/expr/noise.hpp"

#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {

void draw_noise(Op op, Rng& rng, Operands operands, std::span<double> result) {
  for (std::size_t i = 0; i < result.size(); ++i) {
    const auto parameter = [&](int k) { return operands[k][operands[k].size() == 1 ? 0 : i]; };
    switch (op) {
        // clang-format off
      case Op::Uniform: result[i] = rng.uniform(); break;
      case Op::Normal: result[i] = rng.normal(); break;
      case Op::Gamma: result[i] = rng.gamma(parameter(0)); break;
      case Op::Poisson: result[i] = rng.poisson(parameter(0)); break;
      case Op::Binomial: result[i] = rng.binomial(parameter(0), parameter(1)); break;
      default: fail(Cause::State, op_name(op), " is not noise");
        // clang-format on
    }
  }
}

Noise Noise::shaped(const Shape& shape) const {
  Noise result = *this;
  result.shape_ = shape;
  return result;
}

Expr Noise::uniform() const { return make(Op::Uniform, {}); }
Expr Noise::normal() const { return make(Op::Normal, {}); }
Expr Noise::gamma(const Expr& concentration) const { return make(Op::Gamma, {&concentration, 1}); }
Expr Noise::poisson(const Expr& rate) const { return make(Op::Poisson, {&rate, 1}); }
Expr Noise::binomial(const Expr& trials, const Expr& p) const {
  return make(Op::Binomial, std::array{trials, p});
}

Expr Noise::make(Op op, std::span<const Expr> parameters) const {
  constexpr std::size_t kMostParameters = 2;
  const DType dtype = op == Op::Poisson || op == Op::Binomial ? DType::Int : DType::Real;
  const std::size_t count = parameters.size();
  std::array<Expr, kMostParameters> full;
  std::array<NodeId, kMostParameters> nodes{};
  std::array<std::span<const double>, kMostParameters> elements;
  for (std::size_t k = 0; k < count; ++k) {
    full.at(k) = parameters[k].size() == 1 ? parameters[k] : broadcast_to(parameters[k], shape_);
    if (tape_) {
      nodes[k] = full[k].node_on(*tape_);
    } else {
      elements[k] = full[k].array().elements();
    }
  }
  if (tape_) {
    return {tape_, tape_->add_noise(op, shape_.size(), {nodes.data(), count}), shape_, dtype};
  }
  Array result = Array::uninitialised(shape_, dtype);
  draw_noise(op, *rng_, {elements.data(), count}, result.fill_span());
  return result;
}

}  // namespace worldfork
