#include "worldfork/infer/posterior.hpp"

#include "worldfork/core/error.hpp"

namespace worldfork {
namespace {

constexpr const char* kReturn = "return";

template <class Number, class... Others>
double number_in(const std::any& object) {
  if (const auto* number = std::any_cast<Number>(&object)) return static_cast<double>(*number);
  if constexpr (sizeof...(Others) > 0) return number_in<Others...>(object);
  fail(Cause::Unsupported, "the model does not return one number: name a site to summarise");
}

Draws returned_numbers(const Posterior& posterior) {
  const Returns& returns = posterior.returns;
  std::vector<double> weights(posterior.weights().begin(), posterior.weights().end());
  if (returns.leaves.size() == 1) return Draws::of(kReturn, returns.leaves[0], std::move(weights));
  Array numbers = Array::uninitialised({static_cast<std::int64_t>(posterior.size())});
  for (std::size_t draw = 0; draw < numbers.size(); ++draw) {
    numbers.fill_span()[draw] =
        number_in<double, int, bool, float, long, long long, unsigned, std::size_t>(
            returns.objects.empty() ? std::any() : returns.objects[draw]);
  }
  return Draws::of(kReturn, numbers, std::move(weights));
}

}  // namespace

double Posterior::log_evidence() const {
  if (!evidence_estimate) fail(Cause::Unsupported, method, " gives no estimate of the evidence");
  return *evidence_estimate;
}

double Posterior::mean() const { return returned_numbers(*this).mean(kReturn).item(); }
double Posterior::sd() const { return returned_numbers(*this).sd(kReturn).item(); }
double Posterior::quantile(double q) const {
  return returned_numbers(*this).quantiles(kReturn, {&q, 1}).item();
}

}  // namespace worldfork
