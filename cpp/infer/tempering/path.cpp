#include "infer/tempering/path.hpp"

#include <algorithm>
#include <string_view>
#include <unordered_map>

#include "infer/counts.hpp"
#include "worldfork/trace/mentions.hpp"

namespace worldfork::tempering {
namespace {

class ReferencePath final : public Path {
 public:
  ReferencePath(const Density& density, Ellipsoid spread)
      : density_(density.clone()), spread_(std::move(spread)) {}

  std::unique_ptr<Path> clone() const override {
    return std::make_unique<ReferencePath>(*density_, spread_);
  }
  Density& density() override { return *density_; }
  double cost() const override { return density_->cost(); }
  bool concurrent() const override { return density_->concurrent(); }

  void evaluate(std::span<const double> theta, std::span<double> base,
                std::span<double> log_likelihood) override {
    density_->split(theta, base, log_likelihood);
  }

  void gradients(std::span<const double> theta, std::span<double> base,
                 std::span<double> log_likelihood) override {
    const std::size_t d = density_->dimension();
    unused_.resize(theta.size() / d);
    density_->gradient(theta, unused_, log_likelihood);
    if (!density_->reference_gradient(theta, base)) {  // any force leaves HMC's test exact
      for (std::size_t i = 0; i < theta.size(); ++i)
        base[i] = (spread_.mean()[i % d] - theta[i]) / (spread_.sd()[i % d] * spread_.sd()[i % d]);
    }
    for (std::size_t i = 0; i < theta.size(); ++i) log_likelihood[i] -= base[i];
  }

 private:
  std::unique_ptr<Density> density_;
  Ellipsoid spread_;
  std::vector<double> unused_;
};

class BatchPath final : public Path {
 public:
  BatchPath(const Density& before, std::unique_ptr<Path> batch)
      : before_(before.clone()), batch_(std::move(batch)) {}

  std::unique_ptr<Path> clone() const override {
    return std::make_unique<BatchPath>(*before_, batch_->clone());
  }
  Density& density() override { return batch_->density(); }
  double cost() const override { return before_->cost() + batch_->cost(); }
  bool concurrent() const override { return before_->concurrent() && batch_->concurrent(); }

  void evaluate(std::span<const double> theta, std::span<double> base,
                std::span<double> log_likelihood) override {
    scratch_.resize(base.size());
    batch_->evaluate(theta, base, log_likelihood);
    before_->split(theta, base, scratch_);
    for (std::size_t i = 0; i < base.size(); ++i) base[i] += scratch_[i];
  }

  void gradients(std::span<const double> theta, std::span<double> base,
                 std::span<double> log_likelihood) override {
    scratch_.resize(theta.size() / before_->dimension());
    batch_->gradients(theta, base, log_likelihood);
    before_->gradient(theta, scratch_, base);
  }

 private:
  std::unique_ptr<Density> before_;
  std::unique_ptr<Path> batch_;
  std::vector<double> scratch_;
};

Returns select(const Returns& returns, std::span<const Lane> lanes) {
  Returns chosen;
  for (const Array& leaf : returns.leaves) {
    const Shape each = leaf.shape().slice(1, leaf.shape().rank());
    Array& rows = chosen.leaves.emplace_back(
        Array::uninitialised(Shape{static_cast<std::int64_t>(lanes.size())} + each, leaf.dtype()));
    for (double* to = rows.fill_span().data(); const Lane lane : lanes)
      to = std::copy_n(leaf.data() + lane * each.size(), each.size(), to);
  }
  if (returns.objects.empty()) return chosen;
  for (const Lane lane : lanes) chosen.objects.push_back(returns.objects[lane]);
  return chosen;
}

}  // namespace

std::unique_ptr<Path> reference_path(const Density& density, const Ellipsoid& spread) {
  return std::make_unique<ReferencePath>(density, spread);
}

std::unique_ptr<Path> batch_path(const Density& before, const Density& batch) {
  return std::make_unique<BatchPath>(before, reference_path(batch, Ellipsoid(batch.dimension())));
}

Posterior posterior_at(Density& density, std::span<const double> theta, const Selector& keep,
                       const Limits& limits) {
  const std::size_t d = density.dimension();
  std::vector<double> distinct;
  std::vector<Lane> lanes(theta.size() / d);
  std::unordered_map<std::string_view, Lane> seen(lanes.size());
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    const std::span<const double> row = theta.subspan(i * d, d);
    const auto [entry, is_new] = seen.try_emplace(
        {reinterpret_cast<const char*>(row.data()), row.size_bytes()}, seen.size());
    if (is_new) distinct.insert(distinct.end(), row.begin(), row.end());
    lanes[i] = entry->second;
  }
  Mentions mentions;
  Ancestry sites(seen.size(), limits.memory);
  const Returns returns = density.write_back(distinct, mentions.track(keep, "keep"), sites);
  mentions.check();
  sites.select(lanes);
  return {.engine = "graph",
          .draws = Draws(std::move(sites)),
          .returns = select(returns, lanes),
          .stats = {{"missing", counted(density.missing())}}};
}

}  // namespace worldfork::tempering
