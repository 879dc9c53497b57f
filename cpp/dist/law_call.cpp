#include "dist/law_call.hpp"

#include <algorithm>

#include "worldfork/core/error.hpp"
#include "worldfork/dist/family.hpp"

namespace worldfork {
namespace {

/// Its operands are the law's parameters and then the argument.
class LawFunction final : public Function {
 public:
  LawFunction(LawCall what, const Law& law, const Shape& argument_shape)
      : what_(std::move(what)),
        blank_(law.map([](const Expr& x) { return Array::full(x.shape(), 0, x.dtype()); })),
        argument_shape_(argument_shape) {}

  std::string_view name() const override { return what_.name; }
  bool concurrent() const override { return is_concurrent(blank_); }
  void evaluate(Operands operands, std::span<double> result) const override {
    auto next = operands.begin();
    const Law law = blank_.map([&](const Expr& x) { return Array(*next++, x.shape(), x.dtype()); });
    const Array found = what_.compute(law, Array(*next, argument_shape_));
    std::ranges::copy(found.elements(), result.begin());
  }
  void pull_back(Operands, std::span<const double>, std::span<const double>,
                 std::span<const std::span<double>>) const override {
    if (!what_.counts_as_constant) fail(Cause::Unsupported, what_.name, " has no gradient");
  }

 private:
  LawCall what_;
  Law blank_;
  Shape argument_shape_;
};

}  // namespace

bool has_own_code(const Law& law) {
  return law.family().use_count() != 0 || std::ranges::any_of(law.parts(), has_own_code);
}

bool is_concurrent(const Law& law) {
  return law.family()->concurrent() &&
         std::ranges::all_of(law.parts(), [](const Law& part) { return is_concurrent(part); });
}

Expr call_on_law(LawCall what, const Law& law, const Expr& argument, const Shape& shape) {
  if (law.is_concrete() && argument.is_concrete()) return what.compute(law, argument.array());
  std::vector<Expr> operands;
  law.map([&](const Expr& parameter) { return operands.emplace_back(parameter); });
  operands.push_back(argument);
  return call(std::make_shared<LawFunction>(std::move(what), law, argument.shape()), operands,
              shape);
}

}  // namespace worldfork
