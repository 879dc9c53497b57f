#include "worldfork/graph/model.hpp"

#include <algorithm>
#include <mutex>

#include "dist/law_call.hpp"
#include "graph/lanes/population.hpp"
#include "graph/moves/walker.hpp"

namespace worldfork {
namespace {

class GraphModel final : public Model {
 public:
  explicit GraphModel(std::shared_ptr<const Graph> graph)
      : plans_(std::make_shared<lanes::Plans>(std::move(graph))) {}

  std::string_view engine() const override { return "graph"; }
  bool concurrent() const override {
    const Graph& graph = *plans_->graph();
    return is_concurrent(*graph.tape) && std::ranges::all_of(graph.sites, [](const Site& site) {
             return (!site.law || is_concurrent(site.law)) &&
                    (!site.proposal || is_concurrent(site.proposal));
           });
  }
  bool self_contained() const override { return true; }
  bool may_have_noise() const override { return false; }
  std::unique_ptr<Population> populate(const Launch& launch) const override {
    return lanes::populate(plans_, launch);
  }
  std::unique_ptr<Density> density() const override {
    // Compiling may wait for a Python distribution, so no lock is held meanwhile.
    if (const std::scoped_lock lock(mutex_); density_) return density_->clone();
    std::unique_ptr<Density> density = graph_density(plans_->graph());
    const std::scoped_lock lock(mutex_);
    density_ = density->clone();
    return density;
  }
  std::unique_ptr<Walker> walker(const WalkerOptions& options) const override {
    return std::make_unique<moves::NetWalker>(plans_->nets().under(options.policy), options);
  }

 private:
  std::shared_ptr<lanes::Plans> plans_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<const Density> density_;
};

}  // namespace

std::shared_ptr<const Model> graph_model(std::shared_ptr<const Graph> graph) {
  return std::make_shared<GraphModel>(std::move(graph));
}

}  // namespace worldfork
