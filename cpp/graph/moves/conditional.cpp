// The density compiler, on the sites of a blanket. Its input is θ, then the state, then the
// temperature, narrowed to the places that it reads.
#include <algorithm>
#include <utility>

#include "graph/density/joint.hpp"
#include "graph/derivative.hpp"
#include "graph/moves/group.hpp"
#include "worldfork/dist/transform.hpp"

namespace worldfork::moves {
namespace {

using namespace flat;

class BlanketDensity final : public Conditional {
 public:
  BlanketDensity(Run& run, std::span<const LatentId> ids)
      : run_(run), ids_(ids.begin(), ids.end()) {
    const joint::Layout layout = lay_out();
    std::vector<Expr> values;
    for (const LatentId id : ids) values.push_back(run.net().variable(id).site->value);
    values_ = Extract::of(joint::rerolled(joint::values_at(run.net().graph(), layout, values)));

    joint::Formula whole = joint::optimised(joint::log_joint(run.net().graph(), layout, blanket()));
    const Expr temperature = take(whole.theta, positions(layout.dimension - 1, 1));
    whole.outputs = {whole.outputs[0] +
                     where(temperature == 0.0, 0.0, temperature * whole.outputs[1])};
    auto [formula, places] = narrowed(whole);
    read_ = std::ranges::lower_bound(places, dimension_) - places.begin();
    const Expr slopes = pull_back(formula.outputs[0], 1.0, {&formula.theta, 1})[0];
    formula.outputs.push_back(read_ == 0 ? 0.0 : take(slopes, positions(0, read_)));
    gradient_.emplace(formula, places);
  }

  std::size_t dimension() const override { return dimension_; }
  double cost() const override { return gradient_->cost(); }

  void get(std::span<double> theta) override {
    for (auto next = theta.begin(); const LatentId id : ids_) {
      const Variable& variable = run_.net().variable(id);
      const Expr share =
          unconstrain(run_.law(id).support(), Array(run_.values(variable), variable.site->shape));
      next = std::ranges::copy(share.array().elements(), next).out;
    }
  }

  void set(std::span<const double> theta) override {
    evaluate(*values_, theta);
    for (const double* next = values_->output(0); const LatentId id : ids_) {
      const std::size_t size = run_.net().variable(id).size;
      run_.write(id, {std::exchange(next, next + size), size});
    }
  }

  double gradient(std::span<const double> theta, std::span<double> gradient) override {
    evaluate(*gradient_, theta);
    std::ranges::fill(gradient, 0.0);
    for (std::size_t i = 0; i < read_; ++i)
      gradient[gradient_->places()[i]] = gradient_->output(1)[i];
    return *gradient_->output(0);
  }

 private:
  joint::Layout lay_out() {
    const Net& net = run_.net();
    std::unordered_map<const Variable*, joint::Layout::Latent> moving;
    for (const LatentId id : ids_) {
      const Variable& variable = net.variable(id);
      const std::size_t size = unconstrained_size(run_.law(id).support(), variable.site->shape);
      moving[&variable] = {variable.site, std::exchange(dimension_, dimension_ + size), size};
    }
    joint::Layout layout;
    layout.dimension = dimension_ + net.state_size() + 1;
    for (const Variable& variable : net.variables()) {
      const auto found = moving.find(&variable);
      layout.latents.push_back(
          found != moving.end()
              ? found->second
              : joint::Layout::Latent{variable.site, dimension_ + variable.first, variable.size,
                                      [&variable](const Expr& x) { return variable.seen(x); }});
    }
    return layout;
  }

  std::vector<Site> blanket() const {
    Indices numbers;
    for (const std::uint32_t term : run_.blanket(ids_))
      numbers.push_back(run_.net().terms()[term].site);
    std::ranges::sort(numbers);
    numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
    std::vector<Site> sites;
    for (const std::uint32_t number : numbers) sites.push_back(run_.net().graph().sites[number]);
    return sites;
  }

  void evaluate(Extract& extract, std::span<const double> theta) const {
    const std::span<const double> state = run_.state();
    const std::span<double> row = extract.row();
    for (std::size_t i = 0; const std::uint32_t place : extract.places()) {
      row[i++] = place < dimension_                  ? theta[place]
                 : place - dimension_ < state.size() ? state[place - dimension_]
                                                     : run_.temperature;
    }
    extract.evaluate();
  }

  Run& run_;
  std::vector<LatentId> ids_;
  std::size_t dimension_ = 0;
  std::size_t read_ = 0;  // how many elements of θ the density reads
  std::optional<Extract> values_, gradient_;
};

}  // namespace

std::unique_ptr<Conditional> conditional_of(Run& run, std::span<const LatentId> ids) {
  return std::make_unique<BlanketDensity>(run, ids);
}

}  // namespace worldfork::moves
