// The resumable frames of a run: its calls of the functions that worldfork._frames has rewritten.
// Each such call goes through `Frames::call`, so the stack is known exactly. It can be copied if it
// leads from the model to a site with no other function in between.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "bindings/frames/histories.hpp"
#include "worldfork/trace/program.hpp"

namespace worldfork::bindings {

class Likeness;

/// A function's resumable form, and what one inference has seen of it.
struct Routine {
  struct Point {
    int temporaries;
    bool has_cleanup;
  };

  /// Whether its calls lead to a place where a run may stop.
  struct Route {
    bool open = false;
    int idle_calls = 0;  ///< Those that did not.
  };

  nb::object original;  ///< The code object.
  nb::object code;      ///< Null if it has no resumable form.
  nb::object closure;
  nb::object bound;  ///< The last function made from `code`, if its original has no closure.
  std::vector<Point> points;
  std::vector<int> temporaries;
  std::vector<int> histories;
  Route to_site;
  Route to_barrier;
};

/// What the frames of one inference share.
class FramePlan {
 public:
  /// `plan` is a `worldfork._frames.Plan`.
  FramePlan(nb::object plan, Runtime& runtime);

  Routine& routine(nb::handle function);

  nb::object python;
  Runtime& runtime;
  CopyRules rules;
  std::array<PyObject*, 5> sites{};  ///< `sample`, `deterministic`, `observe`, `factor`, `require`.
  nb::object call;                   ///< `call(0, model, *args)` starts a run.
  nb::object reenter;                ///< `reenter(0)` takes a copy back to its site.
  nb::object partial;
  nb::object context;         ///< That of the caller of the inference.
  bool replays_fail = false;  ///< Whether a fork that had to replay might be an error.

 private:
  std::unordered_map<const PyObject*, Routine> routines_;
};

class Frames {
 public:
  explicit Frames(FramePlan& plan) : plan_(&plan) {}

  /// Makes the call at `point` of the innermost frame. It returns as Python's C interface does.
  PyObject* call(int point, PyObject* callee, PyObject* const* args, std::size_t count,
                 PyObject* keywords);
  /// In a copy on its way back: goes on with the call that the innermost frame was making.
  PyObject* reenter();

  /// Where the run may be forked in its next turn. Calls that lead elsewhere run as written.
  void expect_stops(bool at_barriers, bool at_any_site) {
    stops_at_barriers_ = at_barriers;
    stops_at_any_site_ = at_any_site;
  }
  /// The site function that is running has further sites to visit, or no longer has.
  void set_midway(bool midway) { midway_ = midway; }
  /// The site function that is running returns `result`, whatever the engine answers.
  void set_result(nb::object result);

  /// Called by the run before it parks. Whether every frame is resumable.
  bool prepare_to_park();
  /// Whether some frame is inside a `try` or a `with`.
  bool has_cleanup() const;
  /// Whether it is cheap to unwind the frames and enter them again, and no code would notice.
  bool can_leave() const;
  /// Keeps the calls while they unwind, for the next `reenter`.
  void leave();
  /// A copy that has yet to be entered. An empty `obstacle` is told of a variable that is refused.
  Frames copy(Copier& copier, std::string& obstacle);
  /// Whether both wait at one point with variables that are alike.
  bool same_state(const Frames& other, Likeness& alike) const;

  Histories& histories() { return histories_; }
  CopyRules& rules() const { return plan_->rules; }

 private:
  enum class Callee : std::uint8_t { Resumable, Plain, Sample, OtherSite };
  struct Call {
    int point;  ///< In the caller.
    Callee callee;
    Routine* routine;
    nb::object
        subject;  ///< A resumable function's body, or what a site other than a sample returns.
  };

  nb::object resumable_form(PyObject* callee, Routine*& routine);
  bool may_stop_in(const Routine& routine) const;
  PyObject* run_body(std::size_t depth, int point);
  nb::object copy_body(std::size_t depth, Copier& copier, std::string& obstacle) const;

  FramePlan* plan_;
  std::vector<Call> calls_;
  std::size_t entered_ = 0;  // how many calls a copy has gone back into
  bool left_ = false;
  std::size_t sites_ = 0;
  std::size_t barriers_ = 0;  // the sites that may have been one
  bool stops_at_barriers_ = true;
  bool stops_at_any_site_ = true;
  bool midway_ = false;
  Histories histories_;
};

}  // namespace worldfork::bindings
