// Records a Python model, and runs it on concrete values to check the recording.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "bindings/convert.hpp"
#include "bindings/runs/endless.hpp"
#include "bindings/runs/recording.hpp"
#include "bindings/runs/run.hpp"
#include "bindings/runs/tap.hpp"
#include "bindings/values/expr.hpp"
#include "bindings/values/law.hpp"
#include "dist/law_call.hpp"
#include "graph/closure.hpp"
#include "graph/density/data.hpp"
#include "graph/density/density.hpp"
#include "graph/moves/net.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/graph/agreement.hpp"
#include "worldfork/graph/branches.hpp"
#include "worldfork/graph/explain.hpp"
#include "worldfork/graph/loop.hpp"
#include "worldfork/graph/model.hpp"
#include "worldfork/graph/scan.hpp"

namespace worldfork::bindings {
namespace {

std::vector<Expr> to_exprs(nb::handle values) {
  std::vector<Expr> result;
  for (const nb::handle value : values) result.push_back(to_expr(value));
  return result;
}

nb::list from_exprs(std::span<const Expr> values) {
  nb::list result;
  for (const Expr& value : values) result.append(from_expr(value));
  return result;
}

std::string world_reason(std::string_view feature) {
  return at_model_line(text(feature.find(' ') == std::string_view::npos ? "uses wf." : "calls ",
                            feature, feature == "slot" ? " or wf.worlds" : "",
                            ", which each particle does for itself; draw ",
                            "with wf.sample and keep state in local variables instead"));
}

/// For each node, whether it reaches an operation that turns NaN or an infinity into a plain
/// number.
std::vector<bool> find_compared(const Tape& tape) {
  static constexpr std::array kComparisons{Op::Less,     Op::LessEqual, Op::Equal,
                                           Op::NotEqual, Op::Minimum,   Op::Maximum};
  std::vector<bool> compared(tape.size());
  for (auto id = static_cast<NodeId>(tape.size()); id-- > 0;) {
    const Op op = tape[id].op;
    if (compared[id] || std::ranges::find(kComparisons, op) != kComparisons.end() ||
        (op == Op::Call && tape.function(id)->name() == "loop")) {
      for (const NodeId operand : tape.operands(id)) compared[operand] = true;
    }
  }
  return compared;
}

class Recording final : public Run {
 public:
  Recording(const Limits& limits, nb::object scan) : recorder(limits), scan_(std::move(scan)) {}

  Expr visit(Site site) override {
    if (++visits_ == next_check_ && on_long_run.is_valid()) {
      next_check_ = nb::cast<std::size_t>(on_long_run(visits_));
    }
    check_replaced_arrays();
    if (recorder.in_branch() && site.kind == SiteKind::Sample &&
        (has_own_code(site.law) || has_own_code(site.proposal))) {
      recorder.tape()->refuse(at_model_line(
          "draws from a distribution of its own in a branch on a latent; draw before the branch"));
    }
    return recorder.visit(std::move(site));
  }
  void needs_world(std::string_view feature) override {
    recorder.tape()->refuse(world_reason(feature));
  }
  Tape* recording() override { return recorder.tape().get(); }
  nb::object scan(nb::handle step, nb::handle init, nb::handle xs) override {
    return scan_.is_none() ? nb::object() : scan_(nb::find(this), step, init, xs);
  }

  nb::tuple record_scan(nb::handle body, nb::handle carry, nb::handle xs) {
    scanned = true;
    const auto step = [&](std::int64_t number, auto carried, auto x) {
      naming.steps.push_back(number);
      const nb::object result = body(from_exprs(carried), from_exprs(x));
      naming.steps.pop_back();
      return Scanned{to_exprs(result[0]), to_exprs(result[1])};
    };
    Monitor monitor(to_progress(nb::none()));
    const Scanned result =
        worldfork::record_scan(recorder, step, to_exprs(carry), to_exprs(xs), monitor);
    return nb::make_tuple(from_exprs(result.carry), from_exprs(result.outs));
  }

  nb::object loop(nb::handle enter, nb::handle initial, std::size_t first_site, nb::handle state,
                  nb::handle next, nb::handle again) {
    const Turn turn{first_site, to_exprs(state), to_exprs(next), to_expr(again)};
    const auto last =
        record_loop(recorder, to_expr(enter), to_exprs(initial), turn, model_location());
    return last ? nb::object(from_exprs(*last)) : nb::none();
  }

  /// The recording is abandoned unless nothing refers to `array` by the next site.
  void expect_death(nb::handle array, std::string_view reason) {
    check_replaced_arrays();
    replaced_.emplace(nb::weakref(array), at_model_line(reason));
  }

  /// Whether each of `values` reaches a comparison.
  std::vector<bool> compared(std::span<const Expr> values) const {
    std::vector<bool> result;
    if (values.empty()) return result;
    const std::vector<bool> nodes = find_compared(*recorder.tape());
    for (const Expr& value : values) result.push_back(!value.is_concrete() && nodes[value.node()]);
    return result;
  }

  SharedGraph finish(nb::handle returns) {
    check_replaced_arrays();
    std::vector<Expr> leaves = to_exprs(returns);
    if (std::ranges::any_of(leaves, is_rounded)) {
      recorder.tape()->refuse(
          "the model returns an integer of 2^53 or more, which a graph would round");
    }
    return {std::make_shared<const Graph>(recorder.finish(std::move(leaves)))};
  }

  Recorder recorder;
  std::vector<Expr> partial_results;
  nb::object on_long_run;  ///< Given the sites so far, it says at how many to call it again.
  bool scanned = false;
  std::size_t copied_elements = 0;

 private:
  void check_replaced_arrays() {
    const auto replaced = std::exchange(replaced_, std::nullopt);
    if (replaced && !replaced->first().is_none()) recorder.tape()->refuse(replaced->second);
  }

  nb::object scan_;
  std::size_t visits_ = 0;
  std::size_t next_check_ = kLongRun;
  std::optional<std::pair<nb::object, std::string>> replaced_;
};

/// Passes the sites of a Python model to another interpreter. It calls nothing outside the model.
class Rehearsal final : public Run {
 public:
  explicit Rehearsal(Interpreter& interpreter) : interpreter_(interpreter) {}
  Expr visit(Site site) override { return interpreter_.visit(std::move(site)); }
  void needs_world(std::string_view feature) override {
    fail(Cause::Recording, world_reason(feature));
  }
  void vet_gap(const Address& address, const Location& location, bool signed_nan) override {
    if (!gaps.contains(signed_nan)) {
      gaps[nb::bool_(signed_nan)] = describe(address, location);
    }
  }

  nb::dict gaps;  ///< For each sign of NaN, the first site that observed one.

 private:
  Interpreter& interpreter_;
};

nb::dict check(const SharedGraph& self, nb::handle function) {
  nb::dict gaps;
  check_agreement(*self.graph, [&](Interpreter& interpreter) -> Ending {
    try {
      Rehearsal run(interpreter);
      run.gaps = gaps;
      return {to_exprs(run.call(function, nb::tuple()))};
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      return {.error = nb::repr(error.value()).c_str()};
    } catch (const Error& error) {
      return {.error = error.what()};
    }
  });
  return gaps;
}

Recording& current_recording(const Expr& value) {
  if (recording_tape() != value.tape()) {
    refuse(value, "indexes by a latent or writes into an array outside the model's own code");
  }
  return *dynamic_cast<Recording*>(Run::current());
}

/// The innermost frame of the model's own code, and the library that it has called, if any.
struct Place {
  Location location;
  std::string_view library;
};

Place model_place() {
  static constexpr std::array<std::string_view, 5> kLibraries{"worldfork", "numpy", "scipy",
                                                              "pandas", "polars"};
  // Every site that a live model reaches through this library comes here.
  static const nb::handle back = PyUnicode_InternFromString("f_back");
  static const nb::handle name_key = PyUnicode_InternFromString("__name__");
  Place place;
  auto* const innermost = reinterpret_cast<PyObject*>(PyEval_GetFrame());
  if (innermost == nullptr) return place;
  for (nb::object frame = nb::borrow(innermost); !frame.is_none(); frame = frame.attr(back)) {
    auto* const native = reinterpret_cast<PyFrameObject*>(frame.ptr());
    const nb::object globals = nb::steal(PyFrame_GetGlobals(native));
    PyObject* const found = PyDict_GetItem(globals.ptr(), name_key.ptr());
    const nb::str module(nb::handle(found != nullptr ? found : Py_None));
    const std::string_view name = module.c_str();
    const auto* library = std::ranges::find(kLibraries, name.substr(0, name.find('.')));
    if (library == kLibraries.end()) {
      place.location = {intern_file_name(frame.attr("f_code").attr("co_filename")),
                        PyFrame_GetLineNumber(native)};
      break;
    }
    place.library = *library;
  }
  return place;
}

}  // namespace

Recorder& recorder_of(const Expr& value) { return current_recording(value).recorder; }

std::shared_ptr<Tape> recording_tape() {
  auto* recording = dynamic_cast<Recording*>(Run::current());
  return recording != nullptr ? recording->recorder.tape() : nullptr;
}

void note_partial(const Expr& result) {
  if (!result.is_concrete() && recording_tape() == result.tape()) {
    current_recording(result).partial_results.push_back(result);
  }
}

Interval bounds_of(const Expr& value) {
  auto* recording = dynamic_cast<Recording*>(Run::current());
  return recording != nullptr ? recording->recorder.bounds(value) : Recorder().bounds(value);
}

Location model_location() { return model_place().location; }

std::string at_model_line(std::string_view reason) {
  const auto [at, library] = model_place();
  if (library == "scipy")
    reason = "gives a latent to SciPy; use wf.math, np.linalg or worldfork.dist";
  if (library == "polars") reason = "gives a latent to polars; convert the column with .to_numpy()";
  if (library == "pandas") reason = "gives a latent to pandas; convert the column with .to_numpy()";
  return text(at.file != nullptr ? text(at.file, ':', at.line, ": ") : "", "the model ", reason);
}

void bind_recording(nb::module_& m) {
  nb::class_<SharedGraph>(m, "Graph")
      .def("check", check, nb::sig("def check(self, run: object, /) -> dict[bool, str]"),
           "Compare with concrete runs of a function that gives the returns. For each sign of "
           "NaN that they observe, it gives the first site.")
      .def("explain", [](const SharedGraph& self) { return explain_graph(*self.graph); })
      .def_prop_ro(
          "movable",
          [](const SharedGraph& self) { return moves::find_unmovable(*self.graph) == nullptr; },
          "Whether Markov moves can run on it.")
      .def("step", [](const SharedGraph& self, const Tap& tap) { return tap.compile(self.graph); })
      .def("plain_density",
           [](const SharedGraph& self) { return joint::plain_density(self.graph); })
      .def("weighted",
           [](const SharedGraph& self, nb::handle weights) {
             return weighted_model(*self.graph, to_array(weights));
           })
      .def("datum_terms",
           [](const SharedGraph& self, std::size_t data, nb::handle theta) {
             return from_array(datum_terms(*self.graph, data, to_array(theta)));
           })
      .def("model", [](const SharedGraph& self) { return graph_model(self.graph); });

  nb::class_<Recording>(m, "Recording")
      .def(nb::init<const Limits&, nb::object>(), nb::arg("limits"), nb::arg("scan").none())
      .def("call", [](Recording& self, nb::handle model,
                      nb::handle args) { return self.call(model, args); })
      .def("scan", &Recording::record_scan)
      .def("begin_branch", [](Recording& self, const Expr& x) { self.recorder.begin_branch(x); })
      .def("begin_else", [](Recording& self) { self.recorder.begin_else(); })
      .def("end_branch", [](Recording& self) { self.recorder.end_branch(); })
      .def("loop", &Recording::loop)
      .def("placeholder",
           [](Recording& self, nb::handle value) {
             const Expr start = to_expr(value);
             const Expr stand_in = placeholder(self.recorder.tape(), start);
             refuse_rounded(std::array{&start, &stand_in});
             return from_expr(stand_in);
           })
      .def("bounds",
           [](const Recording& self, nb::handle value) {
             const Interval known = self.recorder.bounds(to_expr(value));
             return nb::make_tuple(known.low, known.high);
           })
      .def(
          "refuse",
          [](Recording& self, std::string_view reason) {
            self.recorder.tape()->refuse(at_model_line(reason));
          },
          nb::sig("def refuse(self, reason: str, /) -> typing.NoReturn"))
      .def_prop_ro("sites", [](const Recording& self) { return self.recorder.sites().size(); })
      .def_prop_ro("nodes", [](const Recording& self) { return self.recorder.tape()->size(); })
      .def_static("choose_law",
                  [](const Expr& condition, nb::handle a, nb::handle b) {
                    return from_law(choose_law(condition, to_law(a), to_law(b)).value_or(Law()));
                  })
      .def("compared",
           [](const Recording& self, nb::handle values) { return self.compared(to_exprs(values)); })
      .def_prop_ro(
          "hides_errors",
          [](const Recording& self) {
            return std::ranges::count(self.compared(self.partial_results), true) > 0;
          },
          "Whether it compares the result of an operator for which Python may raise.")
      .def("drop_sites",
           [](Recording& self, std::size_t first) { self.recorder.take_sites(first); })
      .def("finish", &Recording::finish)
      .def("close", [](Recording& self) { self.recorder.close(); })
      .def_rw("on_long_run", &Recording::on_long_run)
      .def_ro("scanned", &Recording::scanned)
      .def_prop_ro("refusal", [](const Recording& self) { return self.recorder.tape()->refusal(); })
      .def_static("expect_death",
                  [](const Expr& value, nb::handle array, std::string_view reason) {
                    current_recording(value).expect_death(array, reason);
                  })
      .def_static("count_copies", [](const Expr& value, std::size_t elements) {
        if (recording_tape() != value.tape()) return elements;
        return current_recording(value).copied_elements += elements;
      });

  m.def("long_run", long_run);
  m.def("refuse_endless", refuse_endless);
  m.def("explain_worlds", explain_worlds);
  m.def(
      "rehearse",
      [](nb::handle model, nb::handle args, const Limits& limits) {
        PlainRun plain(limits);
        Rehearsal(plain).call(model, args);
      },
      "Run a model once on plain numbers, to let its own error out.");
}

}  // namespace worldfork::bindings
