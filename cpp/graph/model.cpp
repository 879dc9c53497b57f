#include "worldfork/graph/model.hpp"

#include "graph/lanes/population.hpp"

namespace worldfork {
namespace {

class GraphModel final : public Model {
 public:
  explicit GraphModel(std::shared_ptr<const Graph> graph)
      : plans_(std::make_shared<lanes::Plans>(std::move(graph))) {}

  std::string_view engine() const override { return "graph"; }
  std::unique_ptr<Population> populate(const Launch& launch) const override {
    return lanes::populate(plans_, launch);
  }
  std::unique_ptr<Density> density() const override { return graph_density(plans_->graph()); }

 private:
  std::shared_ptr<lanes::Plans> plans_;
};

}  // namespace

std::shared_ptr<const Model> graph_model(std::shared_ptr<const Graph> graph) {
  return std::make_shared<GraphModel>(std::move(graph));
}

}  // namespace worldfork
