// Gradient methods on a model that has no graph. They move on the blocks' own densities, which is
// right only if those are the complete conditionals; each replay checks that.
#include "worldfork/infer/blocks.hpp"

#include <cmath>

#include "worldfork/core/error.hpp"
#include "worldfork/dist/transform.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/graph/model.hpp"

namespace worldfork {
namespace {

constexpr double kScoreTolerance = 1e-6;

std::unique_ptr<Density> density_of_sites(std::vector<Site> sites) {
  const auto tape = std::make_shared<Tape>();
  for (Site& site : sites) {
    if (site.kind == SiteKind::Sample) site.value = Expr::input(tape, site.shape, DType::Real);
  }
  return graph_density(std::make_shared<Graph>(Graph{tape, std::move(sites), {}}));
}

// The blocks of one run, at interior points, and then a factor for the constant that its other
// sites add. Nothing if the run has any other latent.
std::vector<Site> find_blocks(const Model& model, const Limits& limits) {
  struct OtherLatent : std::exception {};
  std::vector<Site> blocks;
  const Policy policy{.kernel = [&](const Site& site, const Trace&, Rng&) {
    if (!is_block(site.law)) throw OtherLatent{};
    blocks.push_back(site);
    return Choice{
        constrain(site.law.support(), Array::full(site.shape, 0), site.shape).value.array()};
  }};
  double log_weight = 0;
  try {
    model.populate({.limits = limits})
        ->advance({.policy = &policy, .to_end = true, .log_weight = {&log_weight, 1}});
  } catch (const OtherLatent&) {
    blocks.clear();
  }
  if (!blocks.empty()) {
    blocks.push_back(factor_site("rest", {}, std::isfinite(log_weight) ? log_weight : 0.0));
  }
  return blocks;
}

class ReplayedBlocks final : public Density {
 public:
  ReplayedBlocks(const Model& model, const Limits& limits, std::vector<Site> blocks,
                 std::unique_ptr<Density> target)
      : model_(model), limits_(limits), blocks_(std::move(blocks)), target_(std::move(target)) {}

  std::size_t dimension() const override { return target_->dimension(); }
  std::unique_ptr<Density> clone() const override {
    return std::make_unique<ReplayedBlocks>(model_, limits_, blocks_, target_->clone());
  }
  std::unique_ptr<Density> without_jacobians() const override {
    return std::make_unique<ReplayedBlocks>(model_, limits_, blocks_, target_->without_jacobians());
  }
  bool concurrent() const override { return target_->concurrent(); }
  double cost() const override { return target_->cost(); }
  void gradient(std::span<const double> theta, std::span<double> log_density,
                std::span<double> gradient) override {
    target_->gradient(theta, log_density, gradient);
  }
  void split(std::span<const double> theta, std::span<double> log_reference,
             std::span<double> log_likelihood) override {
    target_->split(theta, log_reference, log_likelihood);
  }
  bool draw_reference(Key key, std::span<double> theta) override {
    return target_->draw_reference(key, theta);
  }
  void draw_references(Key key, std::span<double> theta) override {
    target_->draw_references(key, theta);
  }
  bool reference_gradient(std::span<const double> theta, std::span<double> gradient) override {
    return target_->reference_gradient(theta, gradient);
  }
  std::string zero_density(std::span<const double> theta) override {
    return target_->zero_density(theta);
  }
  bool replays() const override { return true; }
  void assign(const SiteValues& values, std::span<double> theta) override {
    target_->assign(values, theta);
  }
  std::string diagnose(std::span<const double> theta) override { return target_->diagnose(theta); }
  std::size_t missing() const override { return missing_; }

  Returns write_back(std::span<const double> theta, const Selector& watch, Sink& sink) override {
    const std::size_t lanes = theta.size() / dimension();
    const auto rows = static_cast<std::int64_t>(lanes);
    const Array thetas(theta, {rows, static_cast<std::int64_t>(dimension())});
    Policy policy{.kernel = [](const Site& site, const Trace&, Rng&) -> Choice {
      fail(Cause::Model, describe(site.address, site.location),
           " is a latent in some runs only, so the blocks' densities are not the whole model");
    }};
    Expr own = 0.0;
    std::int64_t offset = 0;
    for (const Site& block : blocks_) {
      const auto size = static_cast<std::int64_t>(block.shape.size());
      const Expr share = slice(thetas, offset, offset + size);
      const Expr value = constrain(block.law.support(), share, Shape{rows} + block.shape).value;
      own += sum(block.law.log_prob(value).reshaped({rows, size / block.shape[-1]}), -1);
      policy.rules.push_back({.where = Selector::addresses({block.address}),
                              .action = Action::Initial,
                              .value = value.array(),
                              .per_lane = true});
      offset += size;
    }

    std::vector<double> log_weight(lanes);
    std::vector<double> log_prior(lanes);
    std::vector<double> log_likelihood(lanes);
    const auto runs =
        model_.populate({.size = lanes, .watch = watch, .densities = true, .limits = limits_});
    runs->advance({.policy = &policy,
                   .to_end = true,
                   .log_weight = log_weight,
                   .log_prior = log_prior,
                   .log_likelihood = log_likelihood,
                   .sink = &sink});
    check_rest(Expr(Array(log_prior)) - own + Array(log_likelihood));
    missing_ = runs->stats().missing;
    return runs->returns();
  }

 private:
  void check_rest(const Expr& scores) const {
    const Array& rest = scores.array();
    for (const double score : rest.elements()) {
      if (std::abs(score - rest[0]) <= kScoreTolerance) continue;
      fail(Cause::Model, describe(blocks_[0].address, blocks_[0].location),
           ": the score of the rest of the model changes with the blocks, from ", rest[0], " to ",
           score, ". In a model that cannot be recorded, a Block's density must hold every term ",
           "that depends on it: move those terms into the Block, or make the model recordable");
    }
  }

  const Model& model_;
  Limits limits_;
  std::vector<Site> blocks_;
  std::unique_ptr<Density> target_;
  std::size_t missing_ = 0;
};

}  // namespace

std::unique_ptr<Density> block_density(const Block& block) {
  return density_of_sites({sample_site("theta", {}, block.law())});
}

std::unique_ptr<Density> site_density(Site site) { return density_of_sites({std::move(site)}); }

std::unique_ptr<Density> differentiable_density(const Model& model, const Limits& limits) {
  try {
    return model.density();
  } catch (const Error& refusal) {
    if (refusal.cause() != Cause::Unsupported) throw;
    std::vector<Site> blocks;
    try {
      blocks = find_blocks(model, limits);
    } catch (const Error& error) {
      if (error.cause() != Cause::Unsupported) throw;  // the engine shows no concrete sites
    }
    if (blocks.empty()) throw;
    auto target = density_of_sites(blocks);
    blocks.pop_back();
    return std::make_unique<ReplayedBlocks>(model, limits, std::move(blocks), std::move(target));
  }
}

}  // namespace worldfork
