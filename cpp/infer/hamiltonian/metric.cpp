// Choosing a metric. On a Gaussian whose whitened variances are λ, an effective draw takes leapfrog
// steps in proportion to (Σ (max λ / λᵢ)²)^¼ (Langmore, Dikovsky, Geraedts, Norgaard and Von Behren
// 2019). That times the cost of a step is what `Auto` minimises.
#include "infer/hamiltonian/metric.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace worldfork::hamiltonian {
namespace {

constexpr double kCutoff = 2;     // a low-rank metric leaves variances in [1/2, 2] alone
constexpr double kMargin = 1.15;  // an estimated correction never removes all that it promises

struct Form {
  MetricKind kind;
  std::size_t rank;
};

double cost_of_step(Form form, std::size_t dimension) {
  const auto d = static_cast<double>(dimension);
  const double tree = 25 + 0.6 * d;
  if (form.kind == MetricKind::Dense) return tree + 10 + d * (1 + 0.08 * d);
  return tree + (form.rank == 0 ? 0 : 10 + static_cast<double>(form.rank) * (4 + 0.16 * d));
}

// `variances` are the uncorrected ones; all others are one.
double steps_per_draw(std::span<const double> variances, std::size_t dimension) {
  auto stiffness = static_cast<double>(dimension - variances.size());
  double widest = variances.size() < dimension ? 1 : 0;
  for (const double variance : variances) {
    stiffness += 1 / (variance * variance);
    widest = std::max(widest, variance);
  }
  return std::sqrt(widest * std::sqrt(stiffness));
}

// `variances` are relative to the bulk, the furthest from it first.
Form choose_form(std::span<const double> variances, std::size_t dimension, MetricKind kind,
                 double gradient_cost) {
  const Form dense{MetricKind::Dense, variances.size()};
  const auto outliers = static_cast<std::size_t>(std::ranges::count_if(
      variances, [](double variance) { return variance > kCutoff || variance < 1 / kCutoff; }));
  if (kind == MetricKind::Dense) return dense;
  if (kind == MetricKind::LowRank) return {kind, outliers};

  const auto cost = [&](Form form) {
    return steps_per_draw(variances.subspan(form.rank), dimension) *
           (gradient_cost + cost_of_step(form, dimension)) * (form.rank == 0 ? 1 : kMargin);
  };
  std::vector<Form> forms{{MetricKind::Diagonal, 0}, dense};
  for (std::size_t rank = 1; rank <= outliers; ++rank) forms.push_back({MetricKind::LowRank, rank});
  return std::ranges::min(forms, {}, cost);
}

}  // namespace

Metric::Metric(std::span<const double> scale) : dimension_(scale.size()), scale_(1, scale.size()) {
  std::ranges::copy(scale, scale_[0]);
}

void Metric::save(Tuning& tuning, const Address& prefix) const {
  const auto field = [&](const char* name) -> std::vector<double>& {
    return tuning[Address(prefix).append(Part(name))];
  };
  field("scale").assign(scale_[0], scale_[0] + dimension_);
  field("gains") = gains_;
  std::vector<double>& rows = field("rows");
  rows.clear();
  for (std::size_t k = 0; k < rank(); ++k) rows.insert(rows.end(), rows_[k], rows_[k] + dimension_);
}

Metric Metric::saved(const Tuning& tuning, const Address& prefix, std::size_t dimension) {
  const auto name = [&](const char* field) { return Address(prefix).append(Part(field)); };
  const auto count = [&](const char* field) {
    return tuning.contains(name(field)) ? tuning.at(name(field)).size() : 0;
  };
  Metric metric(saved_numbers(tuning, name("scale"), dimension));
  if (count("rows") == 0) return metric;
  const auto gains = saved_numbers(tuning, name("gains"), count("gains"));
  metric.gains_.assign(gains.begin(), gains.end());
  metric.kind_ = gains.empty() ? MetricKind::Dense : MetricKind::LowRank;
  const std::size_t rank = gains.empty() ? dimension : gains.size();
  const auto rows = saved_numbers(tuning, name("rows"), rank * dimension);
  metric.rows_ = Rows(rank, dimension);
  for (std::size_t k = 0; k < rank; ++k)
    std::ranges::copy(rows.subspan(k * dimension, dimension), metric.rows_[k]);
  return metric;
}

double Metric::log_volume() const {
  double sum = log_stretch_;
  for (std::size_t i = 0; i < dimension_; ++i) sum += std::log(scale_[0][i]);
  return sum;
}

double Metric::speed(std::size_t i) const {
  double square = kind_ == MetricKind::Dense ? 0 : 1;
  for (std::size_t k = 0; k < rank(); ++k) {
    const double weight = kind_ == MetricKind::Dense ? 1 : gains_[k] * (2 + gains_[k]);
    square += weight * rows_[k][i] * rows_[k][i];
  }
  return scale_[0][i] * std::sqrt(square);
}

double Metric::step_cost() const { return cost_of_step({kind_, rank()}, dimension_); }

Metric Metric::fit(std::span<const double> scale, const Spectrum& spectrum, MetricKind kind,
                   double gradient_cost) {
  const std::size_t d = scale.size();
  std::vector<std::size_t> order(spectrum.variances.size());
  std::iota(order.begin(), order.end(), 0);
  const auto relative = [&](std::size_t k) { return spectrum.variances[k] / spectrum.bulk; };
  std::ranges::stable_sort(order, std::greater{},
                           [&](std::size_t k) { return std::max(relative(k), 1 / relative(k)); });
  std::vector<double> variances(order.size());
  std::ranges::transform(order, variances.begin(), relative);

  const Form form = choose_form(variances, d, kind, gradient_cost);
  Metric metric(scale);
  if (form.rank == 0) return metric;

  metric.kind_ = form.kind;
  for (std::size_t i = 0; i < d; ++i) metric.scale_[0][i] *= std::sqrt(spectrum.bulk);
  const bool dense = form.kind == MetricKind::Dense;
  metric.rows_ = Rows(dense ? d : form.rank, d);
  for (std::size_t k = 0; k < form.rank; ++k) {
    const double* direction = spectrum.directions[order[k]];
    const double gain = std::sqrt(variances[k]) - 1;
    metric.log_stretch_ += std::log1p(gain);
    if (!dense) {
      std::copy_n(direction, d, metric.rows_[k]);
      metric.gains_.push_back(gain);
      continue;
    }
    for (std::size_t i = 0; i < d; ++i) {
      double* row = metric.rows_[i];
      const double weight = gain * direction[i];
      for (std::size_t j = 0; j < d; ++j) row[j] += weight * direction[j];
    }
  }
  for (std::size_t i = 0; dense && i < d; ++i) metric.rows_[i][i] += 1;
  return metric;
}

}  // namespace worldfork::hamiltonian
