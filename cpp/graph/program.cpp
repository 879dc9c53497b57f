#include "graph/program.hpp"

#include <functional>
#include <utility>
#include <vector>

#include "worldfork/expr/substitution.hpp"
#include "worldfork/savepoint/native.hpp"
#include "worldfork/trace/guard.hpp"

namespace worldfork {
namespace {

class GraphProgram final : public Program {
 public:
  explicit GraphProgram(std::shared_ptr<const Graph> graph) : graph_(std::move(graph)) {}

  Spawn open(Runtime& runtime, const Limits& limits) const override {
    return native_coroutines({&call, graph_.get(), &runtime}, limits);
  }
  bool same_result(const std::any& /*a*/, const std::any& /*b*/) const override { return true; }
  std::string replay_advice() const override { return ""; }

 private:
  static void call(const void* model, void* runtime, std::any& result) {
    const auto& graph = *static_cast<const Graph*>(model);
    Substitution values(graph.tape);
    for (const Site& recorded : graph.sites) {
      if (recorded.reached && values(*recorded.reached).item() == 0) {
        if (recorded.kind != SiteKind::Sample) continue;
        values.bind(recorded.value.node(), Array::full(recorded.shape, 0));
        continue;
      }
      Site site = map(recorded, std::ref(values));
      site.reached.reset();
      if (is_guard(site)) {
        if (site.value.item() != 0) fail_guard(site);
        continue;
      }
      const Expr value = static_cast<Runtime*>(runtime)->visit(std::move(site));
      if (recorded.kind == SiteKind::Sample) values.bind(recorded.value.node(), value);
    }
    std::vector<Array> returns;
    returns.reserve(graph.returns.size());
    for (const Expr& value : graph.returns) returns.push_back(values(value).array());
    result = std::move(returns);
  }

  std::shared_ptr<const Graph> graph_;
};

}  // namespace

std::shared_ptr<const Program> graph_program(std::shared_ptr<const Graph> graph) {
  return std::make_shared<GraphProgram>(std::move(graph));
}

}  // namespace worldfork
