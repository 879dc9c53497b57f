#include "worldfork/dist/law.hpp"

#include <algorithm>
#include <ostream>
#include <utility>

#include "dist/search.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/dist/family.hpp"
#include "worldfork/dist/formula.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {
namespace {

Expr shaped(const Expr& x, const Shape& shape, DType dtype = DType::Real) {
  if (x.shape() == shape) return x.dtype() == dtype ? x : x.as(dtype);
  return broadcast_to(x, shape).as(dtype);
}

/// The shape of the events in `value`, broadcast with the law's batch.
Shape terms_shape(const Law& law, const Expr& value) {
  const Shape event = law.event_shape();
  const Shape batch = law.batch_shape();
  const Shape& whole = value.shape();
  if (whole.rank() == 0 && event.rank() == 0) return batch;
  const int events_end = whole.rank() - event.rank();
  if (events_end < 0 || whole.slice(events_end, whole.rank()) != event ||
      !broadcastable(whole.slice(0, events_end), batch)) {
    fail(Cause::Data, "a value of shape ", whole, " does not fit ", law.name(), " of shape ",
         batch + event);
  }
  return broadcast(whole.slice(0, events_end), batch);
}

}  // namespace

Law::Law(std::shared_ptr<const Family> family, std::vector<Expr> parameters, std::vector<Law> parts)
    : family_(std::move(family)), parameters_(std::move(parameters)), parts_(std::move(parts)) {}

std::string_view Law::name() const { return family_->name(); }

Law Law::map(const std::function<Expr(const Expr&)>& change) const {
  Law result(family_, {});
  result.parameters_.reserve(parameters_.size());
  for (const Expr& parameter : parameters_) result.parameters_.push_back(change(parameter));
  for (const Law& part : parts_) result.parts_.push_back(part.map(change));
  return result;
}

bool Law::is_concrete() const {
  return std::ranges::all_of(parameters_, &Expr::is_concrete) &&
         std::ranges::all_of(parts_, &Law::is_concrete);
}

Shape Law::batch_shape() const { return family_->batch_shape(*this); }
Shape Law::event_shape() const { return family_->event_shape(*this); }
DType Law::dtype() const { return family_->dtype(*this); }
Support Law::support() const { return family_->support(*this); }
bool Law::is_proper() const { return family_->is_proper(*this); }
Law Law::marginal() const { return family_->marginal(*this); }

Law Law::guide() const { return family_->guide(*this); }
Expr Law::valid() const { return family_->valid(*this); }
std::string_view Law::requirement() const { return family_->requirement(); }

void Law::take_length(Shape& batch) {
  if (batch.rank() == 0) return;
  if (Law sized = family_->with_length(*this, batch[-1])) {
    *this = std::move(sized);
    batch = batch.slice(0, batch.rank() - 1);
  }
}

Expr Law::log_prob(const Expr& value) const {
  const Shape shape = terms_shape(*this, value);
  return shaped(family_->log_prob(*this, value), shape);
}

Expr Law::draw(const Noise& noise) const {
  return shaped(family_->draw(*this, noise), noise.shape() + event_shape(), dtype());
}

Expr Law::cdf(const Expr& value) const { return exp(log_tail(value, Tail::Lower)); }

Expr Law::quantile(const Expr& probability) const {
  const Expr inside = formula::is_probability(probability);
  const Expr result = tail_quantile(log(probability), Tail::Lower);
  return formula::settled(inside) == true ? result : where(inside, result, kNaN);
}

Expr Law::mean() const { return shaped(family_->mean(*this), batch_shape() + event_shape()); }

Expr Law::variance() const {
  return shaped(family_->variance(*this), batch_shape() + event_shape());
}

Expr Law::log_tail(const Expr& value, Tail tail) const {
  const Expr result = family_->log_tail(*this, value, tail);
  return shaped(result, terms_shape(*this, value));
}

Expr Law::tail_quantile(const Expr& log_probability, Tail tail) const {
  const Expr result = family_->tail_quantile(*this, log_probability, tail);
  return shaped(result, terms_shape(*this, log_probability));
}

std::ostream& operator<<(std::ostream& out, const Law& law) {
  if (!law) return out << "no distribution";
  out << law.name() << '(';
  std::string_view separator;
  for (const Law& part : law.parts()) out << std::exchange(separator, ", ") << part;
  std::string_view names = law.family()->parameter_names();
  for (const Expr& parameter : law.parameters()) {
    const std::string_view name = names.substr(0, names.find(", "));
    names.remove_prefix(std::min(names.size(), name.size() + 2));
    out << std::exchange(separator, ", ") << name << '=' << parameter;
  }
  return out << ')';
}

Shape Family::batch_shape(const Law& law) const {
  Shape shape;
  const auto include = [&](const Shape& next) {
    if (next.rank() == 0) return;
    if (!broadcastable(shape, next)) {
      fail(Cause::Data, "the parameters of ", name(), " have shapes ", shape, " and ", next,
           ", which do not broadcast");
    }
    shape = broadcast(shape, next);
  };
  for (const Expr& parameter : law.parameters()) include(parameter.shape());
  for (const Law& part : law.parts()) include(part.batch_shape());
  return shape;
}

Shape Family::event_shape(const Law&) const { return {}; }
DType Family::dtype(const Law&) const { return DType::Real; }
bool Family::is_proper(const Law& law) const {
  return std::ranges::all_of(law.parts(), &Law::is_proper);
}
Law Family::marginal(const Law&) const { return {}; }

Law Family::guide(const Law&) const { return {}; }
Law Family::with_length(const Law&, std::int64_t) const { return {}; }
Expr Family::mean(const Law&) const { refuse("mean"); }
Expr Family::variance(const Law&) const { refuse("variance"); }
Expr Family::log_tail(const Law&, const Expr&, Tail) const { refuse("cdf"); }

Expr Family::tail_quantile(const Law& law, const Expr& log_probability, Tail tail) const {
  if (law.event_shape().rank() > 0) refuse("quantile");
  return search_quantile(law, log_probability, tail);
}

void Family::refuse(std::string_view capability) const {
  fail(Cause::Unsupported, name(), " has no ", capability);
}

}  // namespace worldfork
