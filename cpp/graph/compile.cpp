#include "worldfork/graph/compile.hpp"

#include "trace/pilot.hpp"
#include "worldfork/graph/agreement.hpp"
#include "worldfork/graph/explain.hpp"
#include "worldfork/graph/model.hpp"
#include "worldfork/graph/recorder.hpp"
#include "worldfork/trace/walker.hpp"

namespace worldfork {
namespace {

/// Passes sites to a pilot, and ends the run when that does.
class Piloted final : public Interpreter {
 public:
  explicit Piloted(std::size_t limit) : pilot(limit, limit) {}
  Expr visit(Site site) override {
    std::optional<Expr> value = pilot.pass(std::move(site));
    if (!value) fail(Cause::State, "the pilot run has ended");
    return std::move(*value);
  }

  Pilot pilot;
};

/// Passes sites to a recorder. Once there are many, a plain run finds out whether they end.
class Watched final : public Interpreter {
 public:
  Watched(Recorder& recorder, const Compiled::Execution& concrete, std::size_t limit)
      : recorder_(recorder), concrete_(concrete), limit_(limit) {}

  Expr visit(Site site) override {
    if (recorder_.sites().size() == kLongRun) check_for_end();
    return recorder_.visit(std::move(site));
  }

  bool endless = false;

 private:
  void check_for_end() {
    Piloted run(limit_);
    try {
      concrete_(run);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): inference reports its own
    }
    endless = true;
    run.pilot.conclude();
    endless = false;
  }

  Recorder& recorder_;
  const Compiled::Execution& concrete_;
  std::size_t limit_;
};

Graph recorded(const Compiled::Execution& symbolic, const Compiled::Execution& concrete,
               const Limits& limits) {
  if (!symbolic) {
    fail(Cause::Recording, "the model takes a Context&; to be recorded it must take auto&, and ",
         "hold its latents in auto or in the context's Real");
  }
  Recorder recorder(limits);
  Watched watched(recorder, concrete, limits.sites);
  try {
    return recorder.finish(symbolic(watched));
  } catch (const Error& error) {
    if (watched.endless) throw;
    if (error.cause() != Cause::Recording && error.cause() != Cause::Limit) throw;
    std::string place = "before its first site";
    if (!recorder.sites().empty()) {
      place =
          "after " + describe(recorder.sites().back().address, recorder.sites().back().location);
    }
    const bool branched = !recorder.tape()->refusal().empty();
    fail(Cause::Recording, place, ": ", error.what(),
         branched ? "; use where, minimum and maximum in place of if, min and max" : "");
  }
}

void check(const Graph& graph, const Compiled::Execution& concrete) {
  check_agreement(graph, [&](Interpreter& interpreter) -> Ending {
    try {
      return {concrete(interpreter)};
    } catch (const std::exception& error) {
      return {.error = error.what()};
    }
  });
}

}  // namespace

Compiled::Compiled(const Execution& symbolic, const Execution& concrete,
                   std::shared_ptr<const Model> worlds, const CompileOptions& options)
    : model_(std::move(worlds)) {
  if (options.engine == Engine::Worlds) return;
  try {
    Graph graph = recorded(symbolic, concrete, options.limits);
    check(graph, concrete);
    graph_ = std::make_shared<const Graph>(std::move(graph));
  } catch (const Error& error) {
    if (error.cause() != Cause::Recording || options.engine == Engine::Graph) throw;
    refusal_ = error.what();
    return;
  }
  model_ = graph_model(graph_);
}

std::unique_ptr<Density> Compiled::density() const {
  if (!graph_) fail(Cause::Unsupported, "gradients need a recorded model, but ", refusal_);
  return model_->density();
}

std::unique_ptr<Walker> Compiled::walker(const WalkerOptions& options) const {
  return model_->walker(options);
}

std::string Compiled::explain() const {
  if (graph_) return explain_graph(*graph_);
  return text(explain_worlds(refusal_), "\nForks: ", explain_forks(*model_));
}

}  // namespace worldfork
