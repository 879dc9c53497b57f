// Mixture, and the point mass that makes a zero-inflated or hurdle model of it.
#include <algorithm>
#include <iterator>

#include "dist/array_family.hpp"
#include "dist/atoms.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/dist/categorical.hpp"
#include "worldfork/dist/composite.hpp"

namespace worldfork {
namespace {

using namespace formula;
using Kind = Support::Kind;

class DeltaFamily final : public ArrayFamily {
 public:
  DeltaFamily() : ArrayFamily({"Delta", "value", "the value must not be NaN"}, {0}) {}

  DType dtype(const Law& law) const override { return point(law).dtype(); }
  Support support(const Law& law) const override { return {Kind::Point, point(law), point(law)}; }
  Expr valid(const Law& law) const override { return point(law) <= kInfinity; }
  Expr log_prob(const Law& law, const Expr& x) const override {
    return unless(x != point(law), 0.0);
  }
  Expr draw(const Law& law, const Noise&) const override { return point(law); }
  Expr mean(const Law& law) const override { return point(law); }
  Expr variance(const Law&) const override { return 0.0; }
  Expr log_tail(const Law& law, const Expr& x, Tail tail) const override {
    return unless(tail == Tail::Lower ? x < point(law) : x >= point(law), 0.0);
  }
  Expr tail_quantile(const Law& law, const Expr&, Tail) const override { return point(law); }

 private:
  static const Expr& point(const Law& law) { return law.parameters()[0]; }
};

/// The components, listed or along the last batch axis of one law, seen one at a time.
class Components {
 public:
  Components(const Law& law, const Expr& weights)
      : parts_(law.parts()),
        count_(weights.shape()[-1]),
        batched_(parts_.size() == 1 && count_ > 1) {
    const Shape first = parts_.empty() ? Shape{} : parts_[0].batch_shape();
    const std::int64_t given = batched_ && first.rank() > 0 ? first[-1] : std::ssize(parts_);
    if (given != count_) {
      fail(Cause::Data, "Mixture has ", count_, " weights for ", given, " components");
    }
    event_ = parts_[0].event_shape();
    for (const Law& part : parts_) {
      if (part.event_shape() == event_) continue;
      fail(Cause::Data, "the components of Mixture have values of shapes ", event_, " and ",
           part.event_shape());
    }
  }

  std::int64_t count() const { return count_; }
  const Shape& event() const { return event_; }
  Shape batch(const Law& part) const { return leading(part.batch_shape(), batched_ ? 1 : 0); }
  Noise spread(const Noise& noise) const {
    return batched_ ? noise.shaped(noise.shape() + Shape{count_}) : noise;
  }
  /// A value with room for the components' axis.
  Expr spread(const Expr& x) const { return spread(x, event_.rank()); }
  Expr spread(const Expr& x, int trailing) const {
    const Shape& shape = x.shape();
    if (!batched_) return x;
    return x.reshaped(leading(shape, trailing) + Shape{1} +
                      shape.slice(shape.rank() - trailing, shape.rank()));
  }
  /// With axes of length one where a value has its event.
  Expr per_event(const Expr& x) const { return x.reshaped(x.shape() + ones(event_.rank())); }

  /// `method` of each component. Its result ends in `trailing` axes that are not batch axes.
  std::vector<Expr> each(const auto& method, int trailing = 0) const {
    std::vector<Expr> results;
    results.reserve(count_);
    for (const Law& part : parts_) results.push_back(method(part));
    if (!batched_) return results;
    if (results[0].shape().rank() <= trailing) return std::vector<Expr>(count_, results[0]);
    const Expr together = move_axis(results[0], -1 - trailing, -1);
    results.clear();
    for (std::int64_t k = 0; k < count_; ++k) {
      results.push_back(column(together, together.shape()[-1] == 1 ? 0 : k));
    }
    return results;
  }

 private:
  const std::vector<Law>& parts_;
  std::int64_t count_;
  bool batched_;
  Shape event_;
};

}  // namespace

Expr has_atom_at(const Law& law, const Expr& x) {
  if (law.dtype() != DType::Real || law.family() == delta_family()) return true;
  if (law.family() == censored_family())
    return x == law.parameters()[0] || x == law.parameters()[1];
  if (law.family() != mixture_family()) return false;
  const Expr& weights = law.parameters()[0];
  const Components parts(law, weights);
  const auto gives = [&](const Law& part) {
    const Expr atom = has_atom_at(part, parts.spread(x));
    return settled(atom) == false ? atom : atom && part.log_prob(parts.spread(x)) > -kInfinity;
  };
  Expr any = false;
  for (std::int64_t k = 0; const Expr& given : parts.each(gives)) {
    if (settled(given) != false) any = any || (given && column(weights, k) > 0.0);
    ++k;
  }
  return any;
}

std::vector<Expr> atom_parameters(const Law& law) {
  const bool mixes = law.family() == mixture_family();
  if (!mixes && law.dtype() == DType::Real && law.family() != delta_family() &&
      law.family() != censored_family())
    return {};
  std::vector<Expr> all(law.parameters().begin(), law.parameters().end());
  for (const Law& part : law.parts())
    std::ranges::copy(atom_parameters(part), std::back_inserter(all));
  return all;
}

namespace {

/// Delta(0.0) beside counts is a count too.
bool takes_whole_numbers(const Law& law) {
  return law.dtype() != DType::Real ||
         (law.family() == delta_family() && settled(is_whole(law.parameters()[0])) == true);
}

class MixtureFamily final : public ArrayFamily {
 public:
  MixtureFamily()
      : ArrayFamily({"Mixture", "weights",
                     "weights must be at least 0 and sum to 1, and every component must be valid"},
                    {1}) {}

  Shape batch_shape(const Law& law) const override {
    const Components parts = components(law);
    Shape shape = ArrayFamily::batch_shape(law);
    for (const Law& part : law.parts()) shape = joined(shape, parts.batch(part));
    return shape;
  }
  Shape event_shape(const Law& law) const override { return components(law).event(); }
  DType dtype(const Law& law) const override {
    const auto discrete = [](const Law& part) { return part.dtype() != DType::Real; };
    const bool whole = std::ranges::any_of(law.parts(), discrete) &&
                       std::ranges::all_of(law.parts(), takes_whole_numbers);
    return whole ? DType::Int : DType::Real;
  }

  Support support(const Law& law) const override {
    const Components parts = components(law);
    Support hull{law.parts()[0].support().kind, kInfinity, -kInfinity};
    for (const Law& part : law.parts()) {
      const Kind kind = part.support().kind;
      if (kind != hull.kind || kind == Kind::Point || kind == Kind::Counts) hull.kind = Kind::Mixed;
    }
    if (dtype(law) == DType::Int) hull.kind = Kind::Integer;
    const int rank = parts.event().rank();
    for (const Expr& low : parts.each([](const Law& part) { return part.support().low; }, rank)) {
      hull.low = lowest(hull.low, low);
    }
    for (const Expr& high : parts.each([](const Law& part) { return part.support().high; }, rank)) {
      hull.high = highest(hull.high, high);
    }
    return hull;
  }

  Expr valid(const Law& law) const override {
    Expr result = is_simplex(parameter(law, 0));
    for (const Expr& fine : components(law).each([](const Law& part) { return part.valid(); })) {
      result = result && fine;
    }
    return result;
  }

  /// A value that an atom can give has a probability, beside which a density counts for nothing.
  Expr log_prob(const Law& law, const Expr& x) const override {
    const Components parts = components(law);
    const Expr value = parts.spread(x);
    const Expr atom = dtype(law) == DType::Real ? parts.spread(has_atom_at(law, x), 0) : false;
    return log_blend(law, parts.each([&](const Law& part) {
      const Expr term = part.log_prob(value);
      return settled(atom) == false ? term : unless(atom && !has_atom_at(part, value), term);
    }));
  }

  Expr draw(const Law& law, const Noise& noise) const override {
    const Components parts = components(law);
    const Law chooser(categorical_family(), law.parameters());
    const Expr chosen = parts.per_event(chooser.draw(noise));
    const auto draws = parts.each([&](const Law& part) { return part.draw(parts.spread(noise)); },
                                  parts.event().rank());
    Expr result = draws[0];
    for (std::int64_t k = 1; k < parts.count(); ++k) result = where(chosen == k, draws[k], result);
    return result;
  }

  Expr mean(const Law& law) const override {
    return blend(law, [](const Law& part) { return part.mean(); });
  }
  Expr variance(const Law& law) const override {
    const Expr centre = components(law).spread(law.mean());
    return blend(law,
                 [&](const Law& part) { return part.variance() + square(part.mean() - centre); });
  }
  Expr log_tail(const Law& law, const Expr& x, Tail tail) const override {
    const Components parts = components(law);
    const auto terms =
        parts.each([&](const Law& part) { return part.log_tail(parts.spread(x), tail); });
    return minimum(log_blend(law, terms), 0.0);
  }

 private:
  Components components(const Law& law) const { return {law, parameter(law, 0)}; }
  Expr shares(const Law& law) const {
    return parameter(law, 0) / unsqueeze(sum(parameter(law, 0), -1));
  }

  /// The logarithm of the weighted sum of exp(`terms`).
  Expr log_blend(const Law& law, const std::vector<Expr>& terms) const {
    const Expr log_shares = log(shares(law));
    Expr total = column(log_shares, 0) + terms[0];
    for (std::int64_t k = 1; k < std::ssize(terms); ++k) {
      total = logaddexp(total, column(log_shares, k) + terms[k]);
    }
    return total;
  }

  Expr blend(const Law& law, const auto& method) const {
    const Components parts = components(law);
    const Expr weights = shares(law);
    Expr total = 0.0;
    for (std::int64_t k = 0; const Expr& value : parts.each(method, parts.event().rank())) {
      const Expr weight = parts.per_event(column(weights, k++));
      total += where(weight > 0.0, weight * value, 0.0);
    }
    return total;
  }
};

}  // namespace

const std::shared_ptr<const Family>& delta_family() { return family_of<DeltaFamily>(); }
const std::shared_ptr<const Family>& mixture_family() { return family_of<MixtureFamily>(); }

}  // namespace worldfork
