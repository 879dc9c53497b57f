// Turns a scalar distribution into a `Family`. Include it where a new distribution is defined.
#pragma once

#include <utility>

#include "worldfork/dist/family.hpp"
#include "worldfork/dist/scalar.hpp"

namespace worldfork {

/// Calls `formula(parameters, x)` on each element of a concrete law and value, broadcast together
/// and with `shape`.
Array each_element(const Law& law, const Array& value, const Shape& shape, DType dtype,
                   double (*formula)(const double* parameters, double x, const void* context),
                   const void* context);

/// Concrete operands take the `double` instantiation, and others the `Expr` one.
template <template <class> class Distribution>
class ScalarFamily final : public Family {
  using Plain = Distribution<double>;
  static constexpr DType kDType = std::integral<typename Plain::Value> ? DType::Int : DType::Real;

 public:
  std::string_view name() const override { return Plain::kName; }
  std::string_view parameter_names() const override { return Plain::kParameterNames; }
  std::string_view requirement() const override { return Plain::kRequirement; }
  DType dtype(const Law&) const override { return kDType; }
  Support support(const Law& law) const override { return symbolic(law).support(); }
  bool is_proper(const Law&) const override {
    return !requires { Plain::kImproper; };
  }

  Expr valid(const Law& law) const override {
    return run(law, 0.0, [](const auto& d, const auto&) { return d.valid(); }, DType::Bool);
  }
  Expr log_prob(const Law& law, const Expr& value) const override {
    return run(law, value, [](const auto& d, const auto& x) { return d.log_prob(x); });
  }
  Expr draw(const Law& law, const Noise& noise) const override {
    if (!noise.rng() || !law.is_concrete()) return symbolic(law).draw(noise);
    return concrete(law, 0.0, noise.shape(), kDType,
                    [&](const Plain& d, double) { return d.draw(*noise.rng()); });
  }
  Expr mean(const Law& law) const override {
    if constexpr (requires(Plain d) { d.mean(); }) return symbolic(law).mean();
    refuse("mean");
  }
  Expr variance(const Law& law) const override {
    if constexpr (requires(Plain d) { d.variance(); }) return symbolic(law).variance();
    refuse("variance");
  }
  Expr log_tail(const Law& law, const Expr& value, Tail tail) const override {
    return run(law, value, [tail](const auto& d, const auto& x) { return d.log_tail(x, tail); });
  }
  Expr tail_quantile(const Law& law, const Expr& log_p, Tail tail) const override {
    if constexpr (requires(Plain d) { d.tail_quantile(0.0, tail); }) {
      return run(law, log_p,
                 [tail](const auto& d, const auto& x) { return d.tail_quantile(x, tail); });
    } else {
      return Family::tail_quantile(law, log_p, tail);
    }
  }

 private:
  template <class T>
  static Distribution<T> assemble(const T* parameters) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return Distribution<T>{parameters[I]...};
    }(std::make_index_sequence<Plain::kArity>());
  }
  static Distribution<Expr> symbolic(const Law& law) { return assemble(law.parameters().data()); }

  template <class Method>
  static Array concrete(const Law& law, const Array& value, const Shape& shape, DType dtype,
                        const Method& method) {
    const auto formula = [](const double* parameters, double x, const void* context) -> double {
      return (*static_cast<const Method*>(context))(assemble(parameters), x);
    };
    return each_element(law, value, shape, dtype, formula, &method);
  }

  static Expr run(const Law& law, const Expr& value, const auto& method,
                  DType dtype = DType::Real) {
    if (!value.is_concrete() || !law.is_concrete()) return method(symbolic(law), value);
    return concrete(law, value.array(), {}, dtype, method);
  }
};

template <template <class> class Distribution>
const std::shared_ptr<const Family>& scalar_family() {
  return family_of<ScalarFamily<Distribution>>();
}

}  // namespace worldfork

#define WORLDFORK_INSTANTIATE_SCALAR(Name) \
  template const std::shared_ptr<const Family>& scalar_family<Name>();
