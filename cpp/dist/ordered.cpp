#include <algorithm>
#include <compare>
#include <numeric>

#include "dist/array_family.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/dist/composite.hpp"

namespace worldfork {
namespace {

/// Sorts each row of its first operand. The second is the length of a row.
class Sort final : public Function {
 public:
  std::string_view name() const override { return "sort"; }
  void evaluate(Operands operands, std::span<double> result) const override {
    std::ranges::transform(order(operands), result.begin(), [&](auto i) { return operands[0][i]; });
  }
  void pull_back(Operands operands, std::span<const double>, std::span<const double> result_adjoint,
                 std::span<const std::span<double>> adjoints) const override {
    if (adjoints[0].empty()) return;
    for (std::size_t k = 0; const std::size_t i : order(operands)) {
      adjoints[0][i] += result_adjoint[k++];
    }
  }

 private:
  static std::vector<std::size_t> order(Operands operands) {
    std::vector<std::size_t> places(operands[0].size());
    std::iota(places.begin(), places.end(), 0);
    const auto length = static_cast<std::ptrdiff_t>(operands[1][0]);
    for (auto row = places.begin(); row != places.end(); row += length) {
      std::sort(row, row + length, [&](auto i, auto j) {
        return std::is_lt(std::strong_order(operands[0][i], operands[0][j]));
      });
    }
    return places;
  }
};

/// A length of 0 is one that has not been given.
class OrderedFamily final : public ArrayFamily {
 public:
  OrderedFamily()
      : ArrayFamily({"Ordered", "length", "the base distribution must be valid"}, {0}) {}

  Law with_length(const Law& law, std::int64_t length) const override {
    if (parameter(law, 0).item() != 0) return {};
    return {law.family(), {length}, law.parts()};
  }
  Shape batch_shape(const Law& law) const override { return leading(whole_shape(law), 1); }
  Shape event_shape(const Law& law) const override { return {whole_shape(law)[-1]}; }
  Support support(const Law& law) const override {
    Support result = base(law).support();
    result.kind = Support::Kind::Ordered;
    return result;
  }
  /// Sorted draws have this density only if the entries share one law.
  bool is_proper(const Law& law) const override {
    const Shape batch = base(law).batch_shape();
    bool identical = true;
    if (batch.rank() > 0 && batch[-1] > 1) {
      base(law).map([&](const Expr& x) {
        identical = identical && (x.size() == 1 || formula::settled(x == gather(x, 0)) == true);
        return x;
      });
    }
    return identical && base(law).is_proper();
  }

  Expr valid(const Law& law) const override {
    const Expr fine = base(law).valid();
    return fine.shape().rank() == 0 ? fine : all(fine, -1);
  }
  Expr log_prob(const Law& law, const Expr& x) const override {
    const double log_orders =
        base(law).is_proper() ? gammaln(static_cast<double>(event_shape(law)[0]) + 1) : 0;
    return formula::unless(!is_increasing(x), sum(base(law).log_prob(x), -1) + log_orders);
  }
  Expr draw(const Law& law, const Noise& noise) const override {
    if (base(law).is_proper() && !is_proper(law)) refuse("draws when its entries' laws differ");
    const Shape event = event_shape(law);
    const Expr draws = base(law).draw(noise.shaped(noise.shape() + event));
    return call(std::make_shared<Sort>(), std::array<Expr, 2>{draws, event[0]}, draws.shape());
  }

 private:
  static const Law& base(const Law& law) { return law.parts()[0]; }

  Shape whole_shape(const Law& law) const {
    if (base(law).event_shape().rank() > 0 || base(law).support().kind != Support::Kind::Real) {
      fail(Cause::Data, "Ordered needs a continuous scalar distribution, not ", base(law));
    }
    const auto length = static_cast<std::int64_t>(parameter(law, 0).item());
    const Shape shape = joined(base(law).batch_shape(), length != 0 ? Shape{length} : Shape{});
    if (shape.rank() == 0 || shape[-1] == 0)
      fail(Cause::Data, "Ordered needs a length: give shape=");
    return shape;
  }
};

}  // namespace

const std::shared_ptr<const Family>& ordered_family() { return family_of<OrderedFamily>(); }

}  // namespace worldfork
