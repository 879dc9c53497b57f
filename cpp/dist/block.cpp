#include "worldfork/dist/block.hpp"

#include <algorithm>
#include <bit>
#include <vector>

#include "worldfork/core/error.hpp"
#include "worldfork/dist/family.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {
namespace {

using BlockPointer = std::shared_ptr<const Block>;

bool inside(const Block& block, Block::Vector x) {
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (!(std::isfinite(x[i]) && block.low[i] <= x[i] && x[i] <= block.high[i])) return false;
  }
  return true;
}

// Each row's log density, under the target or the sampler. Where one callback gives the gradient
// too, that follows the value in the result, so that the callback runs once.
class Score final : public Function {
 public:
  Score(BlockPointer block, bool of_sampler) : block_(std::move(block)), of_sampler_(of_sampler) {}

  std::string_view name() const override { return "Block"; }
  bool concurrent() const override { return block_->concurrent; }
  bool fused() const { return !of_sampler_ && block_->value_and_gradient; }
  std::size_t width() const { return fused() ? 1 + block_->size : 1; }

  void evaluate(Operands operands, std::span<double> result) const override {
    std::ranges::fill(result, 0);
    for (std::size_t row = 0; row < result.size() / width(); ++row) {
      const Block::Vector x = operands[0].subspan(row * block_->size, block_->size);
      const std::span<double> out = result.subspan(row * width(), width());
      if (!inside(*block_, x)) {
        out[0] = -kInfinity;
      } else if (fused()) {
        out[0] = block_->value_and_gradient(x, out.subspan(1));
      } else {
        out[0] = of_sampler_ ? block_->sample_log_density(x) : block_->log_density(x);
      }
    }
  }

  void pull_back(Operands operands, std::span<const double> result,
                 std::span<const double> result_adjoint,
                 std::span<const std::span<double>> adjoints) const override {
    if (adjoints[0].empty()) return;
    if (!fused() && (of_sampler_ || !block_->gradient)) {
      fail(Cause::Unsupported, "this method needs a gradient, and the Block was given none");
    }
    const std::size_t size = block_->size;
    std::vector<double> scratch(fused() ? 0 : size);
    for (std::size_t row = 0; row < result.size() / width(); ++row) {
      const double weight = result_adjoint[row * width()];
      if (weight == 0 || !std::isfinite(result[row * width()])) continue;
      if (!fused()) block_->gradient(operands[0].subspan(row * size, size), scratch);
      const double* gradient = fused() ? &result[row * width() + 1] : scratch.data();
      for (std::size_t i = 0; i < size; ++i) adjoints[0][row * size + i] += weight * gradient[i];
    }
  }

 private:
  BlockPointer block_;
  bool of_sampler_;
};

// One draw for each uniform number, whose bits seed the sampler.
class Draw final : public Function {
 public:
  explicit Draw(BlockPointer block) : block_(std::move(block)) {}

  std::string_view name() const override { return "Block.sample"; }
  bool concurrent() const override { return block_->concurrent; }
  void evaluate(Operands operands, std::span<double> result) const override {
    for (std::size_t row = 0; row < operands[0].size(); ++row) {
      Rng rng(Key{std::bit_cast<std::uint64_t>(operands[0][row])}.split(0));
      const std::span<double> x = result.subspan(row * block_->size, block_->size);
      block_->sample(rng, x);
      if (!inside(*block_, x)) {
        fail(Cause::Model, "a Block's sampler gave ", Array(x), ", which is outside its bounds");
      }
    }
  }
  void pull_back(Operands, std::span<const double>, std::span<const double>,
                 std::span<const std::span<double>>) const override {}

 private:
  BlockPointer block_;
};

// The target, which cannot be drawn from, or the sampler that is its guide.
class BlockFamily final : public Family {
 public:
  BlockFamily(BlockPointer block, bool is_sampler)
      : block_(std::move(block)),
        is_sampler_(is_sampler),
        score_(std::make_shared<Score>(block_, is_sampler)) {}

  std::string_view name() const override { return is_sampler_ ? "BlockSampler" : "Block"; }
  std::string_view parameter_names() const override { return ""; }
  std::string_view requirement() const override { return ""; }
  Shape event_shape(const Law&) const override { return block_->low.shape(); }
  Support support(const Law&) const override { return {.low = block_->low, .high = block_->high}; }
  bool is_proper(const Law&) const override { return is_sampler_; }
  Expr valid(const Law&) const override { return true; }

  Law guide(const Law&) const override {
    if (is_sampler_ || !block_->sample) return {};
    return {std::make_shared<BlockFamily>(block_, true), {}};
  }

  Expr log_prob(const Law&, const Expr& value) const override {
    const Shape batch = value.shape().slice(0, value.shape().rank() - 1);
    const Shape rows = batch + Shape{static_cast<std::int64_t>(score_->width())};
    return slice(call(score_, {&value, 1}, rows), 0, 1).reshaped(batch);
  }

  Expr draw(const Law& law, const Noise& noise) const override {
    if (!is_sampler_) refuse("draws of its own");
    const Expr seeds = noise.uniform();
    return call(std::make_shared<Draw>(block_), {&seeds, 1}, noise.shape() + event_shape(law));
  }

 private:
  BlockPointer block_;
  bool is_sampler_;
  std::shared_ptr<const Score> score_;
};

Array one_each(const Array& bound, std::size_t size) {
  const Shape shape{static_cast<std::int64_t>(size)};
  if (bound.shape().rank() != 0 && bound.shape() != shape) {
    fail(Cause::Option, "a Block of size ", size, " has a bound of shape ", bound.shape());
  }
  return broadcast_to(bound, shape).array().as(DType::Real);
}

}  // namespace

Law Block::law() const {
  if (size == 0) fail(Cause::Option, "a Block needs a size of at least 1");
  if (value_and_gradient ? log_density || gradient : !log_density) {
    fail(Cause::Option,
         "a Block takes either log_density, with its gradient, or value_and_gradient");
  }
  if (!sample != !sample_log_density) {
    fail(Cause::Option, "a Block takes sample and sample_log_density together");
  }
  const auto block = std::make_shared<Block>(*this);
  block->low = one_each(low, size);
  block->high = one_each(high, size);
  if (!all(Expr(block->low) < block->high)) {
    fail(Cause::Option, "a Block needs low < high, not ", low, " and ", high);
  }
  return {std::make_shared<BlockFamily>(block, false), {}};
}

bool is_block(const Law& law) {
  return dynamic_cast<const BlockFamily*>(law.family().get()) != nullptr;
}

}  // namespace worldfork
