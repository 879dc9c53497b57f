#include "graph/density/density.hpp"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <optional>
#include <utility>

#include "graph/density/joint.hpp"
#include "graph/density/point.hpp"
#include "graph/derivative.hpp"
#include "graph/partial_columns.hpp"
#include "graph/routine.hpp"
#include "trace/gaps.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/dist/transform.hpp"
#include "worldfork/graph/model.hpp"

namespace worldfork {
namespace joint {
namespace {

Routine compile(const Formula& formula) {
  return {{&formula.theta, 1}, formula.outputs, Routine::Batching::Cheapest, true};
}

/// Calls `done(first, count)` after evaluating each batch of the rows of `theta`.
template <class Done>
void in_batches(Routine& routine, std::span<const double> theta, std::size_t rows,
                std::size_t dimension, const Done& done) {
  const std::size_t lanes = routine.lanes();
  for (std::size_t first = 0; first < rows; first += lanes) {
    const std::size_t count = std::min(lanes, rows - first);
    routine.evaluate(theta.data() + first * dimension, count);
    done(first, count);
  }
}

/// Made at its first use, once for an object and its copies. Each then has a value of its own.
template <class Value>
class Lazy {
 public:
  /// Making it may wait for a Python distribution, so no lock is held meanwhile.
  template <class Make>
  Value& get(const Make& make) {
    if (own_) return *own_;
    if (const std::scoped_lock lock(shared_->mutex); shared_->value)
      return own_.emplace(*shared_->value);
    own_.emplace(make());
    const std::scoped_lock lock(shared_->mutex);
    shared_->value = own_;
    return *own_;
  }

 private:
  struct Shared {
    std::mutex mutex;
    std::optional<Value> value;
  };
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::optional<Value> own_;
};

/// A model that draws the reference in lanes, and returns θ.
std::shared_ptr<const Model> reference_model(const Graph& graph) {
  flat::Copier copy(graph.tape);
  Graph prior = prior_of(graph, copy);
  std::vector<Expr> shares;
  for (const Site& site : prior.sites) {
    const Support support = site.law.support();
    if (unconstrained_size(support, site.shape) > 0)
      shares.push_back(unconstrain(support, site.value));
  }
  prior.returns = {flat::join(shares)};
  return graph_model(std::make_shared<Graph>(std::move(prior)));
}

class GraphDensity final : public Density {
 public:
  GraphDensity(std::shared_ptr<const Graph> graph, bool optimise)
      : graph_(std::move(graph)),
        layout_(std::make_shared<Layout>(*graph_)),
        optimise_(optimise),
        gradient_(compile_gradient(graph_->sites)) {}

  std::size_t dimension() const override { return layout_->dimension; }
  std::unique_ptr<Density> clone() const override { return std::make_unique<GraphDensity>(*this); }
  std::unique_ptr<Density> without_jacobians() const override {
    for (const Layout::Latent& latent : layout_->latents) {
      if (!latent.site->reached) continue;
      fail(Cause::Unsupported, describe(latent.site->address, latent.site->location),
           " is a latent of some runs only, and densities over different latents have no common "
           "mode: draw it before the branch");
    }
    auto layout = std::make_shared<Layout>(*layout_);
    layout->jacobians = false;
    auto plain = std::make_unique<GraphDensity>(*this);
    plain->layout_ = std::move(layout);
    plain->gradient_ = plain->compile_gradient(graph_->sites);
    plain->split_ = plain->reference_gradient_ = {};
    return plain;
  }
  std::size_t preferred_batch() const override { return gradient_.lanes(); }
  double cost() const override { return gradient_.cost() / static_cast<double>(gradient_.lanes()); }
  bool concurrent() const override { return gradient_.concurrent(); }
  std::size_t missing() const override {
    std::size_t count = 0;
    for (const Site& site : graph_->sites) count += incomplete_events(site);
    return count;
  }

  void gradient(std::span<const double> theta, std::span<double> log_density,
                std::span<double> gradient) override {
    const std::size_t width = dimension();
    in_batches(gradient_, theta, log_density.size(), width,
               [&](std::size_t first, std::size_t count) {
                 gradient_.read(0, &log_density[first], count);
                 gradient_.read(1, gradient.data() + first * width, count);
               });
  }

  void split(std::span<const double> theta, std::span<double> log_reference,
             std::span<double> log_likelihood) override {
    Routine& terms = split_.get([&] { return compile(improved(split_joint(*graph_, *layout_))); });
    in_batches(terms, theta, log_reference.size(), dimension(),
               [&](std::size_t first, std::size_t count) {
                 terms.read(0, &log_reference[first], count);
                 terms.read(1, &log_likelihood[first], count);
               });
  }

  bool reference_gradient(std::span<const double> theta, std::span<double> gradient) override {
    if (guided_) return false;
    Routine& routine = reference_gradient_.get([&] {
      std::vector<Site> samples;
      for (const Layout::Latent& latent : layout_->latents) samples.push_back(*latent.site);
      return compile_gradient(samples);
    });
    const std::size_t width = dimension();
    in_batches(routine, theta, theta.size() / width, width,
               [&](std::size_t first, std::size_t count) {
                 routine.read(1, gradient.data() + first * width, count);
               });
    return true;
  }

  void draw_references(Key key, std::span<double> theta) override {
    const std::size_t width = dimension(), rows = theta.size() / width;
    const auto is_occasional = [](const auto& latent) { return latent.site->reached.has_value(); };
    if (std::ranges::any_of(layout_->latents, is_occasional)) {  // lanes have no pseudo-priors
      std::size_t row = 0;
      while (row < rows && draw_reference(key.split(row), theta.subspan(row * width, width))) ++row;
      if (row == rows) return;
    }
    const auto lanes = drawing_.get([&] { return reference_model(*graph_); })
                           ->populate({.size = rows, .key = key});
    lanes->advance({.to_end = true});
    std::ranges::copy(lanes->returns().leaves[0].elements(), theta.begin());
  }

  std::string zero_density(std::span<const double> theta) override {
    return joint::zero_density(*graph_, *layout_, theta);
  }

  bool draw_reference(Key key, std::span<double> theta) override {
    return joint::draw_reference(*graph_, *layout_, key, theta);
  }
  void assign(const SiteValues& values, std::span<double> theta) override {
    joint::assign(*graph_, *layout_, values, theta);
  }

  Returns write_back(std::span<const double> theta, const Selector& watch, Sink& sink) override {
    const std::size_t rows = dimension() == 0 ? 0 : theta.size() / dimension();
    // Element e of row r goes to `first[e * element_stride + r * row_stride]`.
    struct Target {
      double* first;
      std::size_t element_stride;
      std::size_t row_stride;
    };
    std::vector<Expr> values;
    std::vector<Target> targets;
    PartialColumns partial;
    for (const Site& site : graph_->sites) {
      const bool has_value = site.kind == SiteKind::Sample || site.kind == SiteKind::Deterministic;
      if (!has_value || !watch(site.address, site.kind)) continue;
      values.push_back(site.value);
      if (site.reached) {
        PartialColumns::Room& room = partial.add(site, rows);
        values.push_back(*site.reached);
        targets.push_back({room.values.data(), rows, 1});
        targets.push_back({room.reached.data(), rows, 1});
        continue;
      }
      targets.push_back(
          {sink.column(site.address, site.kind, site.shape, site.value.dtype()).data(), rows, 1});
    }
    Returns returns;
    returns.leaves.reserve(graph_->returns.size());
    for (const Expr& value : graph_->returns) {
      values.push_back(value);
      Array& leaf = returns.leaves.emplace_back(Array::uninitialised(
          Shape{static_cast<std::int64_t>(rows)} + value.shape(), value.dtype()));
      targets.push_back({leaf.fill_span().data(), 1, value.size()});
    }

    const Formula formula = values_at(*graph_, *layout_, values);
    Routine routine = compile(optimise_ ? rerolled(formula) : formula);
    const std::size_t lanes = routine.lanes();
    in_batches(routine, theta, rows, dimension(), [&](std::size_t first, std::size_t count) {
      const double* from = routine.output(0);
      for (std::size_t k = 0; k < values.size(); ++k) {
        const auto [start, element_stride, row_stride] = targets[k];
        double* to = start + first * row_stride;
        for (std::size_t left = values[k].size(); left > 0;
             --left, from += lanes, to += element_stride) {
          for (std::size_t r = 0; r < count; ++r) to[r * row_stride] = from[r];
        }
      }
    });
    partial.deliver(sink);
    return returns;
  }

  std::string diagnose(std::span<const double> theta) override {
    const std::vector<Site> sites = sites_at(*graph_, *layout_, theta);
    for (const Site& site : sites) {
      if (auto fault = find_fault(site)) return *std::move(fault);
    }
    std::vector<double> result(1 + dimension());
    const auto is_sound = [&](std::size_t count) {
      compile_gradient(std::span(graph_->sites).first(count)).run(theta, result);
      return std::ranges::all_of(result, [](double x) { return std::isfinite(x); });
    };
    if (sites.empty() || is_sound(sites.size())) return "";
    std::size_t sound = 0;
    for (std::size_t unsound = sites.size(); unsound - sound > 1;) {
      const std::size_t middle = (sound + unsound) / 2;
      (is_sound(middle) ? sound : unsound) = middle;
    }
    return describe_with_value(sites[sound]) + ": the gradient is not finite";
  }

 private:
  Formula improved(Formula formula) const {
    return optimise_ ? optimised(std::move(formula)) : formula;
  }

  Routine compile_gradient(std::span<const Site> sites) const {
    Formula formula = log_joint(*graph_, *layout_, sites);
    formula.outputs = {formula.outputs[0] + formula.outputs[1]};
    if (optimise_) formula = with_notes(optimised(std::move(formula)));
    formula.outputs.push_back(pull_back(formula.outputs[0], 1.0, {&formula.theta, 1})[0]);
    return compile(formula);
  }

  std::shared_ptr<const Graph> graph_;
  std::shared_ptr<const Layout> layout_;
  bool optimise_;
  Routine gradient_;
  bool guided_ = std::ranges::any_of(graph_->sites, is_guided);
  Lazy<Routine> split_, reference_gradient_;
  Lazy<std::shared_ptr<const Model>> drawing_;
};

}  // namespace

std::unique_ptr<Density> plain_density(std::shared_ptr<const Graph> graph) {
  return std::make_unique<GraphDensity>(std::move(graph), false);
}

}  // namespace joint

std::unique_ptr<Density> graph_density(std::shared_ptr<const Graph> graph) {
  return std::make_unique<joint::GraphDensity>(std::move(graph), true);
}

}  // namespace worldfork
