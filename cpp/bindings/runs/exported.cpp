// Models from other extension modules. An algorithm that is given one takes its native `Model`.
// Called as a function, it hands its sites to the Python run in progress, like any helper.
#include "bindings/runs/exported.hpp"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include "bindings/convert.hpp"
#include "bindings/runs/alteration.hpp"
#include "bindings/runs/execution.hpp"
#include "bindings/runs/in_run.hpp"
#include "bindings/runs/tap.hpp"
#include "worldfork/graph/explain.hpp"
#include "worldfork/graph/exported.hpp"
#include "worldfork/trace/canon.hpp"
#include "worldfork/trace/density.hpp"
#include "worldfork/trace/walker.hpp"

namespace worldfork::bindings {
namespace {

nb::object from_leaves(const Leaves& leaves) {
  if (leaves.empty()) return nb::none();
  if (leaves.size() == 1) return from_expr(leaves[0]);
  nb::list all;
  for (const Expr& leaf : leaves) all.append(from_expr(leaf));
  return nb::tuple(all);
}

/// A Python run, as a C++ model sees it.
class Guest final : public Runtime {
 public:
  explicit Guest(Run& run) : run_(run) {}

  Expr visit(Site site) override {
    site.address = placed(site.address);
    std::optional<Expr> given;
    if (site.kind != SiteKind::Factor) given = visit_altered(run_, site);
    Expr value = given ? std::move(*given) : reach(run_, std::move(site));
    leave_if_stopped();
    return value;
  }
  /// Counts over every call in the run.
  std::int64_t occurrence(const Address& place) override {
    return run_.naming.occurrences.add(fingerprint(0, placed(place).parts()));
  }

  std::any effect(const std::function<std::any()>& action, const Location& location) override {
    run_.needs_world("effect");
    const nb::object perform = nb::cpp_function([&] {
      return nb::capsule(new std::any(action()),
                         [](void* held) noexcept { delete static_cast<std::any*>(held); });
    });
    const nb::object result = run_.effect(perform, location);
    leave_if_stopped();
    return *static_cast<const std::any*>(nb::cast<nb::capsule>(result).data());
  }
  std::uint64_t random_word() override {
    run_.needs_world("rng");
    const nb::object word = run_.rng().attr("integers")(0, Rng::max(), nb::none(), "uint64", true);
    return nb::cast<std::uint64_t>(nb::int_(word));
  }
  void spend(std::span<const Amount> amounts) override {
    if (Runtime* engine = engine_for("spend")) engine->spend(amounts);
  }
  double balance(std::string_view currency) override {
    Runtime* engine = engine_for("balance");
    return engine != nullptr ? engine->balance(currency) : kInfinity;
  }
  const Store& store() override { return store_; }
  Store& writable_store() override {
    run_.needs_world("slot");
    return store_;
  }

 private:
  Address placed(const Address& address) const {
    Address whole = Address(run_.naming.prefix).append(address);
    for (const std::int64_t step : run_.naming.steps) whole.append(Part(step));
    return whole;
  }
  void leave_if_stopped() const {
    if (run_.stopped()) throw Abandoned{};  // NOLINT(bugprone-std-exception-baseclass)
  }

  Run& run_;
  Store store_;
};

const Exported& unpack(const nb::capsule& capsule) {
  return *static_cast<const Exported*>(capsule.data(Exported::kCapsuleName));
}

/// A C++ function on the worlds engine. It runs no Python, so it needs no interpreter lock.
class Unlocked final : public Model {
 public:
  explicit Unlocked(std::shared_ptr<const Model> model) : model_(std::move(model)) {}

  std::string_view engine() const override { return model_->engine(); }
  bool concurrent() const override { return true; }
  std::unique_ptr<Population> populate(const Launch& launch) const override {
    return model_->populate(launch);
  }
  std::unique_ptr<Density> density() const override { return model_->density(); }
  std::unique_ptr<Walker> walker(const WalkerOptions& options) const override {
    return model_->walker(options);
  }

 private:
  std::shared_ptr<const Model> model_;
};

/// For the inference in progress. With `worlds`, a site kernel may run Python at any site.
std::shared_ptr<const Model> model_of(const nb::capsule& capsule, bool worlds) {
  const Exported& model = unpack(capsule);
  if (model.steps) return worlds ? model.steps->worlds() : model.steps;
  if (const nb::object current = current_canon(); !current.is_none()) {
    const auto canon = nb::cast<std::shared_ptr<Canon>>(current.attr("native"));
    if (canon->budget) return worlds_model(in_world(model.program, canon));
  }
  const auto plain = worlds_model(model.program);
  return worlds ? plain : std::make_shared<const Unlocked>(plain);
}

nb::object call(const nb::capsule& capsule) {
  const Exported& model = unpack(capsule);
  return in_run("model", [&](Run& run) -> nb::object {
    const bool recorded = run.recording() != nullptr;
    if (recorded && !model.symbolic) fail(Cause::Recording, model.refusal);
    Guest guest(run);
    try {
      return from_leaves((recorded ? model.symbolic : model.concrete)(guest));
    } catch (const Abandoned&) {
      return nb::none();
    }
  });
}

}  // namespace

nb::object from_result(const std::any& result) {
  if (const auto* leaves = std::any_cast<Leaves>(&result)) return from_leaves(*leaves);
  return result.has_value() ? std::any_cast<nb::object>(result) : nb::none();
}

void bind_exported(nb::module_& m) {
  m.def("call_exported", call, nb::sig("def call_exported(capsule: object, /) -> typing.Any"));
  m.def("exported_model", model_of,
        nb::sig("def exported_model(capsule: object, worlds: bool, /) -> Model"));
  m.def(
      "exported_refusal",
      [](const nb::capsule& capsule) {
        return unpack(capsule).symbolic ? "" : unpack(capsule).refusal;
      },
      nb::sig("def exported_refusal(capsule: object, /) -> str"));
  m.def("explain_unrecorded", [](const Model& model, const std::string& reason) {
    if (const auto* steps = dynamic_cast<const StepModel*>(&model)) return steps->explain();
    return text(explain_worlds(reason), "\nForks: ", explain_forks(model));
  });
  m.attr("version") = WORLDFORK_VERSION;
}

}  // namespace worldfork::bindings
